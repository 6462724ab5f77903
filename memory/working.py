"""Working memory: embeddings, read by content and age (§2.2.2)."""

from typing import NamedTuple

from torch import Tensor, nn

from reconmem.memory.addressing import ContentAgeAddressing
from reconmem.memory.bank import Bank


class WorkingRead(NamedTuple):
    embedding: Tensor  # [row, feature]
    weights: Tensor  # [row, slot]


class WorkingMemory(nn.Module):
    def __init__(self, context_size: int, embedding_size: int, capacity: int) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.capacity = capacity
        self.addressing = ContentAgeAddressing(context_size, embedding_size, capacity)

    def empty(self, batch: int) -> Bank:
        return Bank.empty(batch, self.capacity, self.embedding_size, self.addressing.age_scores.device)

    def read(self, bank: Bank, rows: Tensor, context: Tensor, present: Tensor) -> WorkingRead:
        """The weighted mean of the memories in each of `bank`'s `rows`; `context` and `present` have those rows."""
        embeddings = bank.embeddings.index_select(0, rows)  # a copy, so later writes leave the gradient alone
        weights = self.addressing(context, present, embeddings, bank.ages[rows])
        return WorkingRead((weights.unsqueeze(1) @ embeddings).squeeze(1), weights)
