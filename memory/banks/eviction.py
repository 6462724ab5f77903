"""Which memory a full bank gives up (§2.1.1)."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from reconmem.memory.banks.bank import Bank

REDUNDANCY_LEVELS = 1000  # redundancies this close tie, so that rounding error never outranks age
JUDGE_WIDTH = 32


class Eviction(nn.Module, ABC):
    weighs_redundancy = False
    heeds_reads = False

    def __init__(self, features: int = 0) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, bank: Bank) -> Tensor:
        """[batch, slot]. The memory that scores highest leaves."""

    def loss(self, bank: Bank, rows: Tensor, weights: Tensor) -> Tensor | None:
        """[row], if there is something to learn from a read of `rows` with `weights` [row, head, slot]."""
        return None


class MostRedundant(Eviction):
    """Spares the newest half, and evicts the memory most like a later one; the oldest among equals.

    So a long run of similar frames displaces only its own kind, while a stream of repeating symbols is kept first in,
    first out.
    """

    weighs_redundancy = True

    def forward(self, bank: Bank) -> Tensor:
        level = (bank.redundancy * REDUNDANCY_LEVELS).round().long()
        rank = level * (bank.ages.amax(1, keepdim=True) + 1) + bank.ages
        return rank.masked_fill_(bank.ages <= bank.ages.shape[1] // 2, -1)


class Oldest(Eviction):
    def forward(self, bank: Bank) -> Tensor:
        return bank.ages


class OldestButFirst(Eviction):
    """Spares the very first memory, since an episode often opens with its instruction."""

    def forward(self, bank: Bank) -> Tensor:
        return bank.ages.masked_fill(bank.ages == bank.ages.amax(1, keepdim=True), 0)


class LeastRecentlyUsed(Eviction):
    """A memory is used when it is written, and when it is a read's best match."""

    heeds_reads = True

    def forward(self, bank: Bank) -> Tensor:
        return bank.idle * (bank.ages.amax(1, keepdim=True) + 1) + bank.ages


class LeastWanted(Eviction):
    """Learns to predict from a memory alone how much of a read's weight it will get, and evicts the least wanted."""

    heeds_reads = True

    def __init__(self, features: int) -> None:
        super().__init__()
        self.judge = nn.Sequential(nn.Linear(features, JUDGE_WIDTH), nn.ReLU(), nn.Linear(JUDGE_WIDTH, 1))

    @torch.no_grad()
    def forward(self, bank: Bank) -> Tensor:
        return -self.judge(bank.embeddings).squeeze(2)

    def loss(self, bank: Bank, rows: Tensor, weights: Tensor) -> Tensor:
        embeddings, ages, *_ = bank.select(rows)
        wanted = self.judge(embeddings).squeeze(2).masked_fill(ages == 0, -1e9)
        return -(weights.detach().mean(1) * wanted.log_softmax(1)).sum(1)


EVICTIONS: dict[str, type[Eviction]] = {
    "redundant": MostRedundant,
    "fifo": Oldest,
    "anchored": OldestButFirst,
    "lru": LeastRecentlyUsed,
    "learned": LeastWanted,
}
