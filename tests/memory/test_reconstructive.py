"""Keys, selections and the other mechanisms of a reconstructive read."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from reconmem.errors import InputError
from reconmem.memory.banks.addressing import Addressing, Prior
from reconmem.memory.banks.consolidation import compress, consolidated, decompress, restore, summarise
from reconmem.memory.banks.fidelity import fidelity
from reconmem.memory.banks.imagination import compose
from reconmem.memory.banks.reconstructive import Mechanisms, ReconstructiveMemory
from reconmem.memory.banks.salience import Salience
from reconmem.memory.encoders.encoder import Branch, Encoder, Trace
from reconmem.memory.encoders.keys import CachedKey, DenseKey, FactorisedKey
from reconmem.memory.encoders.layers import ConvLayer, DenseLayer
from reconmem.memory.encoders.training import train_further
from reconmem.memory.settings import Consolidation

ROW = torch.tensor([0])


def identity_encoder(size=4, layers=1):
    """A trace is its input, once for each layer."""
    dense = [DenseLayer(size, size).requires_grad_(False) for _ in range(layers)]
    for layer in dense:
        layer.filters.weight.copy_(torch.eye(size))
        layer.filters.bias.zero_()
    return Encoder([Branch((size,), dense)])


def picture_encoder():
    return Encoder.for_shapes([(3, 24, 24)]).requires_grad_(False)


class Shelf:
    """One row of a memory whose dense key is wide open, unless a read asks otherwise."""

    def __init__(self, stored, recalled=2, prior=None, **mechanisms):
        self.encoder = identity_encoder()
        keys, prior = DenseKey(self.encoder), prior or Prior(50, 0)
        self.memory = ReconstructiveMemory(1, self.encoder, keys, 4, recalled, prior, Mechanisms(**mechanisms))
        self.bank = self.memory.empty(1)
        for each in stored:
            self.write(each)

    def write(self, vector):
        self.memory.write(self.bank, self.encoder([torch.as_tensor(vector).float()[None]]))

    def read(self, present, request=(20, 20, 20, 20)):
        seen = self.encoder([torch.as_tensor(present).float()[None]])
        request = torch.tensor([request]).float()
        return self.memory.read(self.bank, ROW, torch.zeros(1, 1), seen.embedding, request, lambda: seen.trace)


def close(actual, expected):
    assert_close(actual.detach().flatten(), torch.tensor(expected).float().flatten(), atol=2e-3, rtol=0)


def test_a_read_mixes_the_best_traces_by_weight():
    shelf = Shelf([])
    shelf.memory.addressing = Addressing(1, 4, 4, [Prior(1e-9, 1)])
    assert not shelf.read([1, 1, 1, 1]).features.any()
    for vector in torch.eye(4)[:3]:
        shelf.write(vector)
    close(shelf.read([1, 1, 1, 1]).features, [0, 3 / 11, 6 / 11, 0])  # 1/3 : 1/2 : 1


def test_a_dense_key_has_an_output_for_each_unit():
    close(DenseKey(identity_encoder())(torch.tensor([[0, math.log(3), 20, -20]])), [0.5, 0.75, 1, 0])


def test_a_key_can_be_limited_to_layers():
    close(DenseKey(identity_encoder(2, layers=3), layers=[0, 2])(torch.zeros(1, 6)), [0.5, 0.5, 0, 0, 0.5, 0.5])
    with pytest.raises(InputError, match="layer must be a whole number from 0 to 2"):
        DenseKey(identity_encoder(2, layers=3), layers=[3])


def test_a_sparse_key_keeps_each_layers_strongest_units_and_can_still_learn_the_others():
    code = torch.tensor([[0.0, -1, -2, -3, 1, 2, 20, 3]], requires_grad=True)
    key = DenseKey(identity_encoder(layers=2), density=0.25)(code)
    close(key, [0.5, 0, 0, 0, 0, 0, 1, 0])
    key[0, 1].backward()
    assert code.grad[0, 1] > 0


def test_a_cached_key_recalls_only_the_units_that_fired_in_the_other_memory():
    encoder = identity_encoder()
    keys, trace = CachedKey(encoder), encoder([torch.ones(1, 4)]).trace
    recall = keys.recall(encoder, trace, torch.full((1, keys.request_size), 20.0), cue=torch.tensor([[4.0, 0, 2, 0]]))
    close(recall.features, [1, 0, 0.5, 0])


@pytest.mark.parametrize("unit", range(3))
def test_selection_by_activation_follows_the_key_and_not_the_present(unit):
    request = [20 if each == unit else -20 for each in range(4)]
    read = Shelf(torch.eye(4)[:3], selection="activation").read(torch.eye(4)[(unit + 1) % 3], request)
    close(read.weights, torch.eye(4)[unit].tolist())


@pytest.mark.parametrize(("recalled", "expected"), [(4, [1 / 3] * 3), (1, [1 / 3])])
def test_selection_by_activation_mixes_all_by_weight_or_the_top_few(recalled, expected):
    features = Shelf(torch.eye(4)[:3], recalled, selection="activation").read([0, 0, 0, 1]).features
    close(features[features > 0], expected)


def test_selection_by_recency_judges_only_the_newest_reconstructions():
    shelf = Shelf(torch.eye(4), selection="recency")
    close(shelf.read([1, 0, 0.5, 0]).features, [0, 0, 1, 0])  # the better match is too old
    close(
        shelf.read([0, 0, 1, 0.5], request=(20, 20, -20, 20)).features, [0, 0, 0, 1]
    )  # the key hides the better match


def test_iterative_selection_moves_on_each_tick_and_starts_again_each_step():
    shelf, present = Shelf(torch.eye(4)[:3], selection="iterative"), [0.6, 1, 0.2, 0]
    close(torch.cat([shelf.read(present).features for _ in range(4)]), [*torch.eye(4)[[1, 0, 2]].tolist(), [0] * 4])
    shelf.write([0, 0, 0, 1])
    close(shelf.read(present).features, [0, 1, 0, 0])


def test_a_reconstruction_is_written_back_and_a_read_of_it_says_so():
    shelf = Shelf([[1, 1, 0, 0]], writes_back=True)
    read = shelf.read([1, 1, 0, 0], request=(20, -20, -20, -20))
    close(read.features, [1, 0, 0, 0, 0])
    shelf.write([0, 0, 0, 1])
    shelf.memory.write_back(shelf.bank, read.reconstruction)
    close(shelf.read([1, 0, 0, 0]).features, [1, 0, 0, 0, 1])
    close(shelf.read([1, 1, 0, 0]).features, [1, 1, 0, 0, 0])


def test_a_read_can_compose_a_part_of_each_memory():
    shelf = Shelf([[1, 0, 1, 0], [0, 1, 0, 1]], prior=Prior(1e-9, 0), imagines=True)
    shelf.memory.part_requests.bias.data = 20 * torch.tensor([1.0, 1, -1, -1, -1, -1, 1, 1])
    imagined = shelf.read([1, 1, 1, 1], request=(0, 0, 0, 0)).features[0, 4:]
    assert imagined.round().tolist() in ([1, 0, 0, 1], [0, 1, 1, 0])  # whichever of the two equals ranks first


def test_a_composed_picture_is_each_part_as_it_would_be_recalled_alone():
    layer = ConvLayer((1, 4, 8), 2, pools=True)
    encoder = Encoder([Branch((1, 4, 8), [layer])]).requires_grad_(False)
    traces, left = encoder([torch.rand(2, 1, 4, 8)]).trace, (torch.arange(16) % 4 < 2).float()
    keys = torch.stack([left, 1 - left])
    (composed,) = encoder.decode(*compose(encoder, Trace(*(part[None] for part in traces)), keys[None]))
    assert_close(composed[0], encoder.decode(traces, keys)[0].sum(0))


def test_fidelity_is_the_correlation_under_the_key():
    encoder, stored = identity_encoder(layers=2), torch.tensor([[1.0, 2, 3, 9, 1, 0, 0, 0]])
    other, first_three = torch.tensor([[1.0, 3, 2, 0, 5, 0, 0, 0]]), torch.tensor([[1.0, 1, 1, 0, 0, 0, 0, 0]])
    close(fidelity(encoder, stored, other, first_three), [0.5])
    close(fidelity(encoder, stored, other, first_three + (torch.arange(8) >= 4)), [0.75])


def test_a_read_reports_a_reconstruction_that_has_gone_wrong():
    shelf = Shelf([[1, 0.5, 0, 0]], checks_fidelity=True)
    close(shelf.read([1, 0, 0, 0]).features[0, -1], [1])
    shelf.encoder.layers[0].filters.weight[2, 0] = 3  # the filters are no longer their own inverse
    assert shelf.read([1, 0, 0, 0]).features[0, -1] < 0.5


def test_further_training_changes_the_recall_of_an_old_trace_for_the_better():
    encoder, pictures = picture_encoder(), torch.rand(64, 3, 1, 1) * (torch.rand(64, 1, 24, 24) < 0.3)
    trace = encoder([pictures]).trace

    def likeness():
        (recalled,) = encoder.decode(trace, torch.ones_like(trace.units))
        return torch.cosine_similarity(recalled.flatten(1), pictures.flatten(1)).mean()

    before = likeness()
    train_further(encoder, [pictures], 40, torch.Generator().manual_seed(0))
    assert likeness() > before + 0.02
    assert not any(parameter.requires_grad for parameter in encoder.parameters())


@pytest.mark.parametrize(
    ("consolidation", "expected"),
    [
        (Consolidation(), [5, 4, 6, 11, 2.4]),
        (Consolidation(kept_share=0.4), [5, 5, 5, 11, 2.4]),
        (Consolidation(bits=3), [5, 5, 5, 11, 3]),  # steps of 2 about the median; a half rounds to even
        (Consolidation(kept_share=0.2, bits=3), [5, 5, 5, 11, 5]),
    ],
)
def test_sparsifying_and_quantising_by_hand(consolidation, expected):
    trace = Trace(torch.tensor([[5, 4, 6, 11, 2.4]]), torch.zeros(1, 0, dtype=torch.int32))
    close(consolidated(consolidation, identity_encoder(5), trace).units, expected)


@pytest.mark.parametrize("distil", [False, True])
def test_without_sparsifying_or_quantising_nothing_is_lost(distil):
    encoder = Encoder.for_shapes([(3, 13, 25), (5,)]).requires_grad_(False)
    trace = encoder([torch.rand(2, 3, 13, 25), torch.rand(2, 5)]).trace
    summaries = summarise(Consolidation(distil=distil), encoder, trace)
    assert [summary is not None for summary in summaries] == [True, not distil, not distil, True, not distil]
    assert_close(restore(encoder, summaries), trace)


def test_compression_is_exact_and_each_means_saves_room():
    encoder, sizes = picture_encoder(), []
    trace = encoder([torch.rand(1, 3, 24, 24)]).trace
    for settings in ((), (1, 4), (0.1, 4), (0.1, 4, True)):
        summaries = summarise(Consolidation(*settings), encoder, trace)
        packed = [summary and compress(summary) for summary in summaries]
        layers = zip(packed, encoder.layers, strict=True)
        assert_close([data if data is None else decompress(data, layer, "cpu") for data, layer in layers], summaries)
        sizes.append(sum(len(data) for data in packed if data is not None))
    assert all(smaller < 0.8 * larger for larger, smaller in itertools.pairwise(sizes))


def test_a_bank_consolidates_only_its_old_traces():
    shelf = Shelf([[0.1, 0.2, 0.3, 1]] * 3, consolidate_after=2, consolidation=Consolidation(kept_share=0.25))
    close(shelf.bank.units[0, :3], [[0.2, 0.2, 0.2, 1], [0.1, 0.2, 0.3, 1], [0.1, 0.2, 0.3, 1]])


def test_a_factorised_key_finds_the_place_above_each_unit_of_an_odd_picture():
    lower = ConvLayer((1, 1, 10), 1, pools=True)
    keys = FactorisedKey(Encoder([Branch((1, 1, 10), [lower, ConvLayer(lower.shape, 1, pools=True)])]))
    assert keys.place_of_unit.tolist() == [0, 0, 1, 1, 2, 0, 1, 2]


def test_salience_favours_detail_by_a_power_and_leaves_a_free_slot_out():
    weights = Salience()(torch.tensor([[0.5, 0.5, 0], [0, 0, 0]]), torch.tensor([[1, 0.25, 9], [0, 0, 0]]))
    ratio = (0.27 / 1.02) ** 1.5
    close(weights, [[1 / (1 + ratio), ratio / (1 + ratio), 0], [0, 0, 0]])
