"""Working memory: embeddings, read by content and age (§2.2.2)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.memory.banks.addressing import BY_AGE, BY_CONTENT, ContentAgeAddressing, Prior
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.contiguity import Contiguity
from reconmem.memory.banks.eviction import EVICTIONS

TALLY_GAIN = 2.0


class WorkingRead(NamedTuple):
    features: Tensor  # [row, read_size]
    weights: Tensor  # [row, head, slot]


class WorkingMemory(nn.Module):
    """A read has two heads. One that starts out matching content gives almost no gradient towards reading by age.

    A memory is an embedding, which reads select by, and then `extra_size` features that they only return.
    """

    def __init__(
        self,
        context_size: int,
        embedding_size: int,
        capacity: int,
        priors: tuple[Prior, Prior] = (BY_CONTENT, BY_AGE),
        extra_size: int = 0,
        eviction: str = "redundant",
        holds_recalls: bool = False,
        follows_reads: bool = False,
        tallies: bool = False,
    ) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.memory_size = embedding_size + extra_size
        self.capacity = capacity
        self.read_size = len(priors) * self.memory_size + embedding_size + len(priors) * holds_recalls
        self.read_size += (len(priors) * self.memory_size + 1) * tallies
        self.holds_recalls, self.tallies = holds_recalls, tallies
        self.eviction = EVICTIONS[eviction](self.memory_size)
        self.addressing = ContentAgeAddressing(context_size, embedding_size, capacity, priors)
        self.contiguity = Contiguity(context_size, len(priors)) if follows_reads else None

    def empty(self, batch: int) -> Bank:
        return Bank.empty(batch, self.capacity, self.memory_size, self.addressing.age_scores.device)

    def no_focus(self, batch: int) -> Tensor:
        """[batch, head, age], with no heads unless it `follows_reads`."""
        ages, heads = self.addressing.age_scores.shape
        return self.addressing.age_scores.new_zeros(batch, heads if self.contiguity else 0, ages)

    def read(
        self, bank: Bank, rows: Tensor, context: Tensor, present: Tensor, focus: Tensor | None = None
    ) -> WorkingRead:
        """Each head's weighted mean of the memories, then how the content head's differs from the present.

        Without that difference, "have I seen this?" is a parity problem for the layers above. `context` and
        `present` have only `bank`'s `rows`. If the bank `holds_recalls`, each head's share of them comes next,
        and then any tally.
        """
        memories = bank.embeddings.index_select(0, rows)  # a copy, so later writes leave the gradient alone
        ages = bank.ages[rows]
        bonus = None if self.contiguity is None or focus is None else self.contiguity(context, focus[rows], ages)
        weights = self.addressing(context, present, memories[..., : self.embedding_size], ages, bonus)
        means = weights @ memories  # [row, head, feature]
        mismatch = (means[:, 0, : self.embedding_size] - present).abs()
        marks = [bank.share_recalled(rows, weights)] if self.holds_recalls else []
        tally = self._tally(means, ages) if self.tallies else []
        bank.mark_read(rows, weights)
        return WorkingRead(torch.cat([means.flatten(1), mismatch, *marks, *tally], 1), weights)

    def _tally(self, means: Tensor, ages: Tensor) -> list[Tensor]:
        """A mean cannot count. Times the number of memories, that of an even read is their sum."""
        count, scale = (ages > 0).sum(1, keepdim=True), TALLY_GAIN / self.capacity**0.5
        return [scale * count * means.flatten(1), TALLY_GAIN * (2 * count / self.capacity - 1)]
