import math

import pytest
import torch
from torch.testing import assert_close

from reconmem.memory.banks.addressing import AGE_GAIN, BY_CONTENT, Addressing, Prior, cosine_similarity, entropy
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.eviction import MostRedundant

NO_CONTEXT = torch.zeros(1, 1)


def test_cosine():
    memories = torch.tensor([[[3.0, 4], [-6, -8], [4, -3], [5, 0], [0, 0]]])
    assert_close(cosine_similarity(torch.tensor([[[3.0, 4]]]), memories), torch.tensor([[[1, -1, 0, 0.6, 0]]]))


def test_entropy():
    assert_close(entropy(torch.tensor([[0.5, 0.5, 0], [1, 0, 0]])), torch.tensor([math.log(2), 0]))


def test_content_and_age_multiply():
    """Cosines of 1 and 0 at strength log 4 give 4:1. Ages of 2 and 1 at recency 1 give 1:2."""
    addressing = Addressing(1, 2, 3, [Prior(math.log(4), 0), Prior(math.log(4), 1)])
    memories, ages = torch.tensor([[[2.0, 0], [0, 5], [1, 0]]]), torch.tensor([[2, 1, 0]])
    weights = addressing(NO_CONTEXT, torch.tensor([[1.0, 0]]), memories, ages)
    assert_close(weights, torch.tensor([[[4 / 5, 1 / 5, 0], [2 / 3, 1 / 3, 0]]]))


def test_the_controller_can_turn_the_key_away_from_the_present():
    addressing = Addressing(1, 2, 2, [Prior(math.log(4), 0)])
    addressing.query[-1].bias.data = torch.tensor([-1.0, 1, 0, 0, 0, 0])
    weights = addressing(NO_CONTEXT, torch.tensor([[1.0, 0]]), torch.eye(2)[None], torch.tensor([[1, 2]]))
    assert_close(weights, torch.tensor([[[0.2, 0.8]]]))


def test_the_controller_can_choose_an_age():
    addressing = Addressing(1, 2, 2, [Prior(1e-9, 0)])
    addressing.query[-1].bias.data[2 + 2] = math.log(9)  # after the key's offset come ages 0, 1, 2 and older
    weights = addressing(NO_CONTEXT, torch.tensor([[1.0, 0]]), torch.eye(2)[None], torch.tensor([[2, 1]]))
    assert_close(weights, torch.tensor([[[0.9, 0.1]]]))


@pytest.mark.parametrize("strength", [BY_CONTENT.strength, 1e4])
@pytest.mark.parametrize(("key_scale", "memory_scale"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_degenerate_reads_stay_finite(strength, key_scale, memory_scale):
    addressing = Addressing(3, 4, 5, [Prior(strength, 0), Prior(0.5, 1)])
    addressing.age_scores.data[2] = 100 / AGE_GAIN
    bank, total = Bank.empty(2, 5, 4), 0
    for step in range(100):
        embeddings = bank.embeddings.clone()
        weights = addressing(torch.randn(2, 3), key_scale * torch.randn(2, 4), embeddings, bank.ages)
        assert_close(weights.sum(2), torch.full((2, 2), float(step > 0)))
        total += (weights @ embeddings).sum()
        bank.write(memory_scale * torch.randn(2, 4), MostRedundant())
    total.backward()
    assert all(parameter.grad.isfinite().all() for parameter in addressing.parameters())
