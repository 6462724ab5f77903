"""Fixed-capacity storage for a batch of episodes, and the write policy that both banks share (§2.1.1)."""

from typing import NamedTuple

import torch
from torch import Tensor

from reconmem.memory.addressing import cosine_similarity

REDUNDANCY_LEVELS = 1000  # redundancies this close tie, so that rounding error never outranks age


class Bank(NamedTuple):
    """Written in place: memories come from a frozen encoder and carry no gradient. All zeros is an empty bank."""

    embeddings: Tensor  # [batch, slot, feature]
    ages: Tensor  # [batch, slot], steps since the write; 0 marks a free slot
    redundancy: Tensor  # [batch, slot], the highest cosine with anything written later

    @classmethod
    def empty(cls, batch: int, capacity: int, features: int, device: torch.device | None = None) -> "Bank":
        return cls(
            torch.zeros(batch, capacity, features, device=device),
            torch.zeros(batch, capacity, dtype=torch.long, device=device),
            torch.zeros(batch, capacity, device=device),
        )

    def occupancy(self) -> Tensor:
        """The share of slots in use, for each episode."""
        return (self.ages > 0).float().mean(-1)

    def write(self, embedding: Tensor) -> Tensor:
        """Store `embedding` [batch, feature] and return the slot [batch] that it took.

        A full bank spares its newest half and evicts the most redundant of the rest, the oldest among equals. So
        a long run of similar frames displaces only its own kind, while a stream of repeating symbols is kept
        first in, first out.
        """
        capacity = self.ages.shape[1]
        occupied = self.ages > 0
        self.redundancy.clamp_(min=cosine_similarity(embedding.unsqueeze(1), self.embeddings).squeeze(1))
        rank = (self.redundancy * REDUNDANCY_LEVELS).round().long() * (self.ages.amax(1, keepdim=True) + 1) + self.ages
        rank.masked_fill_(self.ages <= capacity // 2, -1).masked_fill_(~occupied, torch.iinfo(torch.long).max)
        slots = rank.argmax(1)

        rows = torch.arange(len(slots), device=slots.device)
        self.ages.add_(occupied)
        self.ages[rows, slots] = 1
        self.redundancy[rows, slots] = 0
        self.embeddings[rows, slots] = embedding
        return slots
