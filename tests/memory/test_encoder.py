import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from reconmem.envs.tasks import sprites
from reconmem.memory.encoders.encoder import Branch, Encoder
from reconmem.memory.encoders.keys import FactorisedKey
from reconmem.memory.encoders.layers import ConvLayer, DenseLayer
from reconmem.memory.encoders.motion import Motion
from reconmem.memory.encoders.statistics import Whitener
from reconmem.memory.encoders.strided import StridedBranch
from reconmem.memory.encoders.training import Labelled, crowding_loss, pretrain, reconstruction_loss


def decode_by_loops(layers, picture, keys):
    """§2.1.2, one unit at a time, with its own forward pass and switches."""
    signal, stack = picture, []
    for layer in layers:
        filters, bias = layer.filters.weight.detach().numpy(), layer.filters.bias.detach().numpy()
        padded, (rows, columns) = np.pad(signal, ((0, 0), (1, 1), (1, 1))), signal.shape[1:]
        units, switches = np.zeros(layer.shape), {}
        for channel, row, column in np.ndindex(layer.shape):
            window = itertools.product(
                range(2 * row, min(2 * row + 2, rows)), range(2 * column, min(2 * column + 2, columns))
            )
            response, place = max(
                ((padded[:, y : y + 3, x : x + 3] * filters[channel]).sum(), (y, x)) for y, x in window
            )
            units[channel, row, column], switches[channel, row, column] = max(response + bias[channel], 0), place
        stack.append((filters, padded.shape, units, switches))
        signal = units
    above = 0
    for (filters, shape, units, switches), key in zip(reversed(stack), reversed(keys), strict=True):
        below = np.zeros(shape)
        for unit, value in np.ndenumerate(np.maximum(units * key + above, 0)):
            y, x = switches[unit]
            below[:, y : y + 3, x : x + 3] += value * filters[unit[0]]
        above = below[:, 1:-1, 1:-1]
    return above


@pytest.mark.parametrize("shape", [(2, 8, 8), (3, 7, 10)])
def test_the_decoder_matches_an_independent_computation(shape):
    lower = ConvLayer(shape, 3, pools=True)
    layers = [lower, ConvLayer(lower.shape, 4, pools=True)]
    encoder, picture = Encoder([Branch(shape, layers)]), torch.rand(shape)
    keys = [torch.rand(layer.shape) for layer in layers]
    (decoded,) = encoder.decode(encoder([picture[None]]).trace, torch.cat([key.flatten() for key in keys])[None])
    expected = decode_by_loops(layers, picture.numpy(), [key.numpy() for key in keys])
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(decoded[0].detach(), expected, atol=1e-5)


def test_dense_trace_and_reconstruction_by_hand():
    lower, upper = DenseLayer(2, 2), DenseLayer(2, 1)
    lower.filters.load_state_dict({"weight": torch.tensor([[1.0, 2], [3, -1]]), "bias": torch.zeros(2)})
    upper.filters.load_state_dict({"weight": torch.tensor([[2.0, -1]]), "bias": torch.zeros(1)})
    encoder = Encoder([Branch((2,), [lower, upper])])
    trace = encoder([torch.ones(1, 2)]).trace
    assert trace.units.tolist() == [[3, 2, 4]]
    # The top sends down 0.5 × 4 × (2, -1). With (3, 2) × (1, 0) that is (7, -2), rectified to (7, 0).
    assert encoder.decode(trace, torch.tensor([[1, 0, 0.5]]))[0].tolist() == [[7, 14]]


def test_unpooling_returns_a_value_to_where_it_came_from():
    layer = ConvLayer((1, 2, 4), 1, pools=True)
    identity = torch.zeros(1, 1, 3, 3).index_put(tuple(torch.tensor([[0], [0], [1], [1]])), torch.tensor(1.0))
    layer.filters.load_state_dict({"weight": identity, "bias": torch.zeros(1)})
    units, switches = layer(torch.tensor([[[[1.0, 2, 8, 3], [5, 4, 6, 7]]]]))
    assert units.tolist() == [[[[5, 8]]]]
    assert layer.reverse(units, switches).tolist() == [[[[0, 0, 8, 0], [5, 0, 0, 0]]]]


def test_a_key_is_a_gate_times_a_place():
    lower = ConvLayer((1, 4, 8), 1, pools=True)
    keys = FactorisedKey(Encoder([Branch((1, 4, 8), [lower, ConvLayer(lower.shape, 2, pools=True)])]))
    gates, places = [0, math.log(3), -100], [0, math.log(4)]  # gates 0.5, 0.75, 0; places 0.2, 0.8
    lower_key, upper_key = [0.1, 0.1, 0.4, 0.4] * 2, [0.15, 0.6, 0, 0]
    assert_close(keys(torch.tensor([gates + places])), torch.tensor([lower_key + upper_key]))
    assert keys.barrier(torch.tensor([gates + places])).item() == pytest.approx(-math.log(0.4 * 1.6) / 2)


def test_labels_make_each_class_a_direction_of_the_embedding():
    pictures, present = sprites.labelled(1024, 2, np.random.default_rng(0))
    inputs, classes = [torch.from_numpy(pictures).movedim(3, 1)], torch.from_numpy(present.any(2)).float()
    encoder = Encoder.for_shapes([(3, 16, 16)])
    pretrain(encoder, inputs, Labelled(inputs, classes), updates=150, generator=torch.Generator().manual_seed(0))
    features = F.pad(encoder(inputs).embedding, (0, 1), value=1).double()
    errors = features @ torch.linalg.pinv(features) @ classes.double() - classes
    assert errors.square().mean() < 0.1 * classes.var()


def test_a_key_on_one_place_recalls_only_that_place():
    encoder = Encoder.for_shapes([(3, 24, 24)])
    keys = FactorisedKey(encoder)
    code = torch.zeros(1, keys.code_size).index_fill(1, torch.tensor([keys.gates]), 100)
    (picture,) = encoder.decode(encoder([torch.rand(1, 3, 24, 24)]).trace, keys(code))
    assert picture[..., :8, :8].abs().max() > 1e-3
    assert max(picture[..., 16:, :].abs().max(), picture[..., 16:].abs().max()) < 1e-12


def test_a_recall_has_gradient_towards_a_place_that_the_key_neglects():
    encoder = Encoder.for_shapes([(3, 24, 24)]).requires_grad_(False)
    keys, trace = FactorisedKey(encoder), encoder([torch.rand(1, 3, 24, 24)]).trace
    code = torch.zeros(1, keys.code_size).index_fill(1, torch.tensor([keys.gates]), 4).requires_grad_()
    top = trace.units[:, -9 * encoder.embedding_size :].view(-1, 9)  # [channel, place]
    assert_close(encoder.attend(trace, keys(code))[0], top @ keys.places(code)[0][0], atol=1e-5, rtol=0)

    recalled = encoder.recall(trace, keys(code))
    assert torch.equal(recalled, encoder.recall(trace, keys(code.detach())))
    (recalled @ (top[:, 8] - top.mean(1))).backward()  # ask for what is special about the far corner
    assert code.grad[0, keys.gates + 1 :].argmax() + 1 == 8


def test_a_request_for_a_feature_finds_where_it_is():
    layer = ConvLayer((1, 1, 4), 1, pools=False)
    layer.filters.weight.data, layer.filters.bias.data = F.pad(torch.ones(1, 1, 1, 1), (1,) * 4), torch.zeros(1)
    encoder = Encoder([Branch((1, 1, 4), [layer])])
    keys, trace = FactorisedKey(encoder), encoder([torch.tensor([[[[0.0, 0, 1, 0]]]])]).trace
    recall = keys.recall(encoder, trace, torch.tensor([[0, 0, 0, 0, 0, math.log(7)]]))  # a gate, 4 places, 1 feature
    assert_close(keys.places(recall.code)[0], torch.tensor([[0.1, 0.1, 0.7, 0.1]]))
    assert_close(recall.features[0, 1:], 0.4 * torch.tensor([-1, -1, 3, -1]) / 3**0.5, atol=1e-3, rtol=0)
    faint = keys.recall(encoder, trace, keys.seeking(torch.zeros(1, 6), torch.tensor([[0.5, 9]])))  # a word comes last
    assert keys.places(faint.code)[0].max() < 0.36
    assert_close(faint.features[0, 1:], recall.features[0, 1:], atol=0.01, rtol=0)


def test_motion_tells_who_followed_whom_but_not_where():
    motion = Motion([(2, 1, 4)])

    def following(follower, place):
        now, before = torch.zeros(2, 2, 4)
        now[follower, place] = before[1 - follower, place] = 1
        return motion(now.view(1, -1), before.view(1, -1))

    assert_close(following(0, place=0), following(0, place=3))
    assert F.cosine_similarity(following(0, place=0), following(1, place=0)).abs() < 0.5


def test_whitening_removes_a_shared_contrast():
    samples = 3 * torch.randn(4000, 1) + torch.randn(4000, 8) + 5
    whitener = Whitener(8)
    whitener.fit(samples)
    assert torch.corrcoef(samples.T)[0, 1] > 0.85
    assert torch.corrcoef(whitener(samples).T)[0, 1] < 0.5
    assert whitener(samples).mean(0).abs().max() < 1e-3


@pytest.mark.parametrize("shape", [(10,), (1, 12, 12)])
def test_pretraining_learns_to_reconstruct_and_then_freezes(shape):
    encoder, inputs = Encoder.for_shapes([shape]), [(torch.rand(256, *shape) < 0.1).float()]
    generator = torch.Generator().manual_seed(0)
    before = reconstruction_loss(encoder, inputs, generator)
    pretrain(encoder, inputs, updates=100, generator=generator)
    assert reconstruction_loss(encoder, inputs, generator) < min(0.2, before / 2)
    assert not any(parameter.requires_grad for parameter in encoder.parameters())


def test_pretraining_learns_the_labels_on_offer():
    inputs, generator = [torch.randn(256, 6)], torch.Generator().manual_seed(0)
    labelled = Labelled(inputs, (inputs[0][:, :2] > 0).float())
    losses = pretrain(Encoder.for_shapes([(6,)]), inputs, labelled, updates=150, generator=generator)
    assert losses["classification"] < 0.2


def test_a_tie_in_a_pooling_goes_to_the_first_place_however_it_is_rounded():
    layer = ConvLayer((1, 4, 4), 3, pools=True)
    layer.break_ties()
    assert torch.equal(layer(1e-6 * torch.randn(1, 1, 4, 4))[1].flatten(2), layer.corners("cpu").expand(1, 3, 4))


def test_crowding_counts_the_pairs_that_differ_by_how_close_they_are():
    closeness = (1 + (2 / 1.1) ** 2 / 0.15) ** -2  # of the 8 pairs in 16 that differ
    assert crowding_loss(torch.tensor([[0.0], [0], [2], [2]])).item() == pytest.approx(
        math.log(closeness / 2), abs=0.01
    )
    same = torch.ones(4, 3, requires_grad=True)
    crowding_loss(same).backward()
    assert not same.grad.any()


def test_with_no_labels_a_small_detail_of_a_large_picture_still_shows_in_its_embedding():
    generator, encoder = torch.Generator().manual_seed(0), Encoder([StridedBranch((3, 56, 56), 32)])
    scenes = F.interpolate(torch.rand(6, 3, 3, 3, generator=generator), 56)
    marked = scenes.clone()
    marked[:, :, 20:23, 20:23] = 1
    pretrain(encoder, [torch.cat([scenes, marked]).repeat(3, 1, 1, 1)], updates=60, generator=generator)
    plain, changed = (encoder([each]).embedding for each in (scenes, marked))
    assert (plain - changed).norm(dim=1).mean() > 0.4 * plain.std(0).norm()
