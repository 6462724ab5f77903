"""Fixed-capacity storage for a batch of episodes, which both banks are built on (§2.1.1)."""

from typing import NamedTuple

import torch
from torch import Tensor

from reconmem.memory.banks.addressing import cosine_similarity
from reconmem.memory.banks.eviction import Eviction


class Bank(NamedTuple):
    """Written in place: memories come from a frozen encoder and carry no gradient. All zeros is an empty bank."""

    embeddings: Tensor  # [batch, slot, feature]
    ages: Tensor  # [batch, slot], steps since the write; 0 marks a free slot
    idle: Tensor  # [batch, slot], steps since the write or the last read; 0 if it was read on this step
    redundancy: Tensor  # [batch, slot], the highest cosine with anything seen later, if the eviction weighs it
    recalled: Tensor  # [batch, slot], true for a reconstruction that was written back, and false for what was seen

    @classmethod
    def empty(cls, batch: int, capacity: int, features: int, device: torch.device | None = None) -> "Bank":
        kinds = (torch.long, torch.long, torch.float, torch.bool)
        per_slot = (torch.zeros(batch, capacity, dtype=kind, device=device) for kind in kinds)
        return cls(torch.zeros(batch, capacity, features, device=device), *per_slot)

    def occupancy(self) -> Tensor:
        """The share of slots in use, for each episode."""
        return (self.ages > 0).float().mean(-1)

    def write(self, embedding: Tensor, eviction: Eviction) -> Tensor:
        """End a step by storing what was seen, `embedding` [batch, feature]. Returns the slot [batch] that it took."""
        if eviction.weighs_redundancy:
            self.redundancy.clamp_(min=cosine_similarity(embedding.unsqueeze(1), self.embeddings).squeeze(1))
        slots, occupied = self._vacancies(eviction), self.ages > 0
        self.ages.add_(occupied)
        self.idle.add_(occupied)
        self._place(torch.arange(len(slots), device=slots.device), slots, embedding, recalled=False)
        return slots

    def write_back(self, rows: Tensor, embedding: Tensor, eviction: Eviction) -> Tensor:
        """After `write`, store what `rows` recalled on the same step (§2.1.2 step 3). Returns the slots [row]."""
        slots = self._vacancies(eviction)[rows]
        self._place(rows, slots, embedding, recalled=True)
        return slots

    def mark_read(self, rows: Tensor, weights: Tensor) -> None:
        """Each head's best match, by `weights` [row, head, slot]."""
        self.idle[rows.unsqueeze(1), weights.argmax(2)] = 0

    def share_recalled(self, rows: Tensor, weights: Tensor) -> Tensor:
        """How much [row, head] of a read is of things that were never seen, only recalled."""
        return (weights * self.recalled[rows].unsqueeze(1)).sum(2)

    def _vacancies(self, eviction: Eviction) -> Tensor:
        youngest = self.ages.min(1)
        return torch.where(youngest.values == 0, youngest.indices, eviction(self).argmax(1))

    def _place(self, rows: Tensor, slots: Tensor, embedding: Tensor, recalled: bool) -> None:
        self.embeddings[rows, slots] = embedding
        self.ages[rows, slots] = self.idle[rows, slots] = 1
        self.redundancy[rows, slots] = 0
        self.recalled[rows, slots] = recalled
