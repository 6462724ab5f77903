"""Working memory: embeddings, read by content and age (§2.2.2)."""

from typing import NamedTuple

from torch import Tensor, nn

from reconmem.memory.addressing import BY_AGE, BY_CONTENT, ContentAgeAddressing
from reconmem.memory.bank import Bank


class WorkingRead(NamedTuple):
    embedding: Tensor  # [row, head × feature]
    weights: Tensor  # [row, head, slot]


class WorkingMemory(nn.Module):
    """A read has two heads. One that starts out matching content gives almost no gradient towards reading by age."""

    def __init__(self, context_size: int, embedding_size: int, capacity: int) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.capacity = capacity
        priors = (BY_CONTENT, BY_AGE)
        self.read_size = len(priors) * embedding_size
        self.addressing = ContentAgeAddressing(context_size, embedding_size, capacity, priors)

    def empty(self, batch: int) -> Bank:
        return Bank.empty(batch, self.capacity, self.embedding_size, self.addressing.age_scores.device)

    def read(self, bank: Bank, rows: Tensor, context: Tensor, present: Tensor) -> WorkingRead:
        """Weighted means of the memories in each of `bank`'s `rows`; `context` and `present` have those rows."""
        embeddings = bank.embeddings.index_select(0, rows)  # a copy, so later writes leave the gradient alone
        weights = self.addressing(context, present, embeddings, bank.ages[rows])
        return WorkingRead((weights @ embeddings).flatten(1), weights)
