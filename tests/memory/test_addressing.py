import math

import pytest
import torch
from torch.testing import assert_close

from reconmem.memory.banks.addressing import (
    AGE_GAIN,
    BY_AGE,
    BY_CONTENT,
    ContentAgeAddressing,
    Prior,
    cosine_similarity,
    entropy,
    masked_softmax,
)
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.contiguity import aged, focused
from reconmem.memory.banks.eviction import MostRedundant
from reconmem.memory.banks.working import WorkingMemory

NO_CONTEXT = torch.zeros(1, 1)


def test_cosine():
    memories = torch.tensor([[[3.0, 4], [-6, -8], [4, -3], [5, 0], [0, 0]]])
    assert_close(cosine_similarity(torch.tensor([[[3.0, 4]]]), memories), torch.tensor([[[1, -1, 0, 0.6, 0]]]))


def test_softmax_covers_only_occupied_slots():
    logits = torch.tensor([[0, math.log(3), 50], [1, 2, 3]])
    occupied = torch.tensor([[True, True, False], [False, False, False]])
    assert_close(masked_softmax(logits, occupied), torch.tensor([[0.25, 0.75, 0], [0, 0, 0]]))


def test_entropy():
    assert_close(entropy(torch.tensor([[0.5, 0.5, 0], [1, 0, 0]])), torch.tensor([math.log(2), 0]))


def test_content_and_age_multiply():
    """Cosines of 1 and 0 at strength log 4 give 4:1. Ages of 2 and 1 at recency 1 give 1:2."""
    addressing = ContentAgeAddressing(1, 2, 3, [Prior(math.log(4), 0), Prior(math.log(4), 1)])
    memories, ages = torch.tensor([[[2.0, 0], [0, 5], [1, 0]]]), torch.tensor([[2, 1, 0]])
    weights = addressing(NO_CONTEXT, torch.tensor([[1.0, 0]]), memories, ages)
    assert_close(weights, torch.tensor([[[4 / 5, 1 / 5, 0], [2 / 3, 1 / 3, 0]]]))


def test_the_controller_can_turn_the_key_away_from_the_present():
    addressing = ContentAgeAddressing(1, 2, 2, [Prior(math.log(4), 0)])
    addressing.query[-1].bias.data = torch.tensor([-1.0, 1, 0, 0, 0, 0])
    weights = addressing(NO_CONTEXT, torch.tensor([[1.0, 0]]), torch.eye(2)[None], torch.tensor([[1, 2]]))
    assert_close(weights, torch.tensor([[[0.2, 0.8]]]))


def test_the_controller_can_choose_an_age():
    addressing = ContentAgeAddressing(1, 2, 2, [Prior(1e-9, 0)])
    addressing.query[-1].bias.data[2 + 2] = math.log(9)  # after the key's offset come ages 0, 1, 2 and older
    weights = addressing(NO_CONTEXT, torch.tensor([[1.0, 0]]), torch.eye(2)[None], torch.tensor([[2, 1]]))
    assert_close(weights, torch.tensor([[[0.9, 0.1]]]))


def test_working_read_is_each_heads_weighted_mean_and_its_mismatch():
    memory = WorkingMemory(1, 2, capacity=4)
    memory.addressing = ContentAgeAddressing(1, 2, 4, [Prior(math.log(4), 0), Prior(1e-9, 1)])
    bank = memory.empty(1)
    for embedding in ([10.0, 0], [0, 30.0]):
        bank.write(torch.tensor([embedding]), MostRedundant())
    read = memory.read(bank, torch.tensor([0]), NO_CONTEXT, torch.tensor([[1.0, 0]]))
    assert_close(read.features, torch.tensor([[8, 6, 10 / 3, 20, 7, 6]]))


def test_extra_features_are_returned_but_do_not_steer_the_read():
    memory = WorkingMemory(1, 2, capacity=4, priors=(Prior(math.log(4), 0), BY_AGE), extra_size=1)
    bank = memory.empty(1)
    for stored in ([1.0, 0, 1000], [0, 1.0, -10]):
        bank.write(torch.tensor([stored]), MostRedundant())
    read = memory.read(bank, torch.tensor([0]), NO_CONTEXT, torch.tensor([[1.0, 0]]))
    assert_close(read.features[0, :3], torch.tensor([0.8, 0.2, 798]))


@pytest.mark.parametrize(("move", "symbol"), [(0, 3), (1, 2), (2, 1), (3, 0)], ids=["next", "same", "before", "oldest"])
def test_a_read_goes_on_from_the_last_one_however_many_steps_later(move, symbol):
    memory, symbols, rows = WorkingMemory(1, 7, capacity=8, follows_reads=True), torch.eye(7), torch.tensor([0])
    memory.contiguity.pulls.data[:, move] = 100 / AGE_GAIN
    bank = memory.empty(1)
    for each in symbols[:5]:
        bank.write(each[None], MostRedundant())
    focus = focused(memory.no_focus(1), rows, torch.eye(8)[None, [2, 2]], bank.ages)
    for each in symbols[5:]:
        bank.write(each[None], MostRedundant())
        focus = aged(focus)
    read = memory.read(bank, rows, NO_CONTEXT, symbols[None, 6], focus)
    assert_close(read.features[0, :14], symbols[symbol].repeat(2))


def test_the_tally_of_an_even_read_is_the_sum_and_how_full_the_bank_is():
    memory = WorkingMemory(1, 2, capacity=4, priors=(Prior(1e-9, 0),) * 2, tallies=True)
    bank = memory.empty(1)
    for symbol in (0, 1, 0):
        bank.write(torch.eye(2)[None, symbol], MostRedundant())
    read = memory.read(bank, torch.tensor([0]), NO_CONTEXT, torch.ones(1, 2))
    assert_close(read.features[0, 6:], torch.tensor([2.0, 1, 2, 1, 1]))


def test_an_empty_bank_reads_as_zeros():
    memory = WorkingMemory(1, 2, capacity=4)
    read = memory.read(memory.empty(1), torch.tensor([0]), NO_CONTEXT, torch.ones(1, 2))
    assert not read.features[:, :4].any()
    assert not read.weights.any()


@pytest.mark.parametrize("strength", [BY_CONTENT.strength, 1e4])
@pytest.mark.parametrize(("key_scale", "memory_scale"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_degenerate_reads_stay_finite(strength, key_scale, memory_scale):
    addressing = ContentAgeAddressing(3, 4, 5, [Prior(strength, 0), BY_AGE])
    addressing.age_scores.data[2] = 100 / AGE_GAIN
    bank, total = Bank.empty(2, 5, 4), 0
    for step in range(1000):
        embeddings = bank.embeddings.clone()
        weights = addressing(torch.randn(2, 3), key_scale * torch.randn(2, 4), embeddings, bank.ages)
        assert_close(weights.sum(2), torch.full((2, 2), float(step > 0)))
        total += (weights @ embeddings).sum()
        bank.write(memory_scale * torch.randn(2, 4), MostRedundant())
    total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in addressing.parameters())
