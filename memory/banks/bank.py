"""Storage for a batch of episodes, which both banks are built on (§2.1.1)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_exporting

from reconmem.memory.banks.addressing import cosine_similarity
from reconmem.memory.banks.eviction import Eviction

Likeness = Callable[[Tensor, Tensor], Tensor]  # with the shapes of `cosine_similarity`


class Bank(NamedTuple):
    """Written in place: memories are frozen features and carry no gradient. All zeros is an empty bank.

    A `row` is one step of one episode. A live bank has a row for each episode. One that is `unrolled` over a window has
    [time × batch] rows of ages, which share its other parts.
    """

    embeddings: Tensor  # [batch, slot, feature]
    ages: Tensor  # [row, slot], steps since the write; 0 marks a free slot
    idle: Tensor  # [batch, slot], steps since the write or the last read; 0 if it was read on this step
    redundancy: Tensor  # [batch, slot], its greatest likeness to anything seen later, if the eviction weighs it
    recalled: Tensor  # [batch, slot], true for a reconstruction that was written back, and false for what was seen

    @classmethod
    def empty(cls, batch: int, capacity: int, features: int, device: torch.device | None = None) -> Bank:
        kinds = (torch.long, torch.long, torch.float, torch.bool)
        per_slot = (torch.zeros(batch, capacity, dtype=kind, device=device) for kind in kinds)
        return cls(torch.zeros(batch, capacity, features, device=device), *per_slot)

    def widened(self, capacity: int) -> Bank:
        """With free slots added."""
        return Bank(*(F.pad(part, (0, 0) * (part.dim() - 2) + (0, capacity - part.shape[1])) for part in self))

    def narrowed(self, capacity: int) -> Bank:
        """With just the newest memories."""
        order = self.ages.where(self.ages > 0, self.ages.max() + 1).argsort(dim=1, stable=True)[:, :capacity]
        return Bank(*(part[torch.arange(len(order), device=order.device).unsqueeze(1), order] for part in self))

    def select(self, rows: Tensor) -> Bank:
        """A copy with just `rows`."""
        return Bank(*(part.index_select(0, rows % len(part)) for part in self))

    def forget(self, rows: Tensor) -> None:
        for part in self:
            part.index_fill_(0, rows, 0)

    def write(self, embedding: Tensor, eviction: Eviction, likeness: Likeness = cosine_similarity) -> Tensor:
        """End a step by storing what was seen, `embedding` [batch, feature]. Returns the slot [batch] that it took."""
        if eviction.weighs_redundancy:
            self.redundancy.clamp_(min=likeness(embedding.unsqueeze(1), self.embeddings).squeeze(1))
        slots, occupied = self._vacancies(eviction), self.ages.sign()
        self.ages.add_(occupied)
        self.idle.add_(occupied)
        self._place(torch.arange(len(slots), device=slots.device), slots, embedding, recalled=False)
        return slots

    def write_back(self, rows: Tensor, embedding: Tensor, eviction: Eviction) -> Tensor:
        """After `write`, store what `rows` recalled on the same step (§2.1.2 step 3). Returns the slots [row]."""
        slots = self._vacancies(eviction)[rows]
        self._place(rows, slots, embedding, recalled=True)
        return slots

    def unrolled(self, written: Tensor, slots: Tensor, forgets: Tensor) -> Bank:
        """The bank on every step of a window at once: what it holds now, then a slot for each later write.

        On each step, rows where `forgets` [time, batch] is true are emptied, then reads are made, and then `written`
        [time, batch, feature] goes into `slots` [time, batch].
        """
        time, (batch, capacity) = len(slots), self.ages.shape
        steps = torch.arange(time, device=slots.device)
        born = torch.cat([-self.ages, steps.expand(batch, -1)], 1)  # [batch, entry]
        # The last step on which each entry can be read: when its slot is written again, or before its row is emptied.
        now, later = steps.view(-1, 1, 1), steps.view(-1, 1, 1) > steps
        replaced = now.where(later & (slots.unsqueeze(2) == slots.T), time)
        last_new = replaced.where(~(later & forgets.unsqueeze(2)), now - 1).amin(0)
        last_old = torch.full_like(self.ages, time).scatter_reduce_(1, slots.T, born[:, capacity:], "amin")
        last_old = last_old.minimum((now - 1).where(forgets.unsqueeze(2), time).amin(0)).where(self.ages > 0, -1)
        ages = (now - born).clamp_(min=0).mul_(now <= torch.cat([last_old, last_new], 1))
        embeddings = torch.cat([self.embeddings, written.transpose(0, 1)], 1)
        return Bank(embeddings, ages.flatten(0, 1), *(F.pad(part, (0, time)) for part in self[2:]))

    def mark_read(self, rows: Tensor, weights: Tensor) -> None:
        """Each head's best match, by `weights` [row, head, slot]."""
        self.idle[rows.unsqueeze(1) % len(self.idle), weights.argmax(2)] = 0

    def share_recalled(self, rows: Tensor, weights: Tensor) -> Tensor:
        """How much [row, head] of a read is of things that were never seen, only recalled."""
        return (weights * self.recalled[rows].unsqueeze(1)).sum(2)

    def _vacancies(self, eviction: Eviction) -> Tensor:
        youngest, slots = self.ages.min(1)
        return slots.where(youngest == 0, eviction(self).argmax(1)) if is_exporting() or youngest.any() else slots

    def _place(self, rows: Tensor, slots: Tensor, embedding: Tensor, recalled: bool) -> None:
        self.embeddings[rows, slots] = embedding
        self.ages[rows, slots] = self.idle[rows, slots] = 1
        self.redundancy[rows, slots] = 0
        self.recalled[rows, slots] = recalled
