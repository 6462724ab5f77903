"""Working memory, read by content and age (§2.2.2)."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.memory.banks.addressing import Addressing, cosine_similarity
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.eviction import EVICTIONS
from reconmem.memory.banks.readers import Readers
from reconmem.memory.encoders.transitions import Transition


class Survey(NamedTuple):
    """What is known of the bank on each step, before any query. Each is [row, ...]."""

    cue: Tensor  # [row, ..., feature], what a read seeks before the controller has a say
    focus: Tensor  # [row, head, age], where the heads that keep their place stand
    tally: Tensor  # [row, tally_size]
    facts: Tensor  # [row, fact, action], from the tally


class WorkingRead(NamedTuple):
    features: Tensor  # [row, read_size]
    facts: Tensor  # [row, facts_by_action, action]
    weights: list[Tensor]  # each [column, read, head, slot], as the `Readers` pack them
    survey: Survey  # of every row, as the step's next read finds it


class WorkingMemory(nn.Module, ABC):
    """Each head returns a weighted mean of the memories.

    A memory is what `encode` gives, which `addressing` selects by, and then extra features that reads only return. The
    bank has `slots`, from those that it starts with to as many as `addressing` tells ages apart.
    """

    read_size: int
    focused_heads: int
    tally_size = 0
    facts_by_action = 0

    def __init__(self, addressing: Addressing, memory_size: int, slots: int, eviction: str) -> None:
        super().__init__()
        self.memory_size, self.slots, self.most_slots = memory_size, slots, len(addressing.age_scores) - 2
        self.fewest_slots = slots
        self.eviction = EVICTIONS[eviction](memory_size)
        self.addressing = addressing

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.slots)

    def set_extra_state(self, slots: Tensor) -> None:
        self.slots = min(max(int(slots), 1), self.most_slots)

    def empty(self, batch: int) -> Bank:
        return Bank.empty(batch, self.slots, self.memory_size, self.addressing.age_scores.device)

    def no_focus(self, batch: int) -> Tensor:
        return self.addressing.age_scores.new_zeros(batch, self.focused_heads, self.slots + 2)

    def likeness(self, new: Tensor, memories: Tensor) -> Tensor:
        """How far a `new` memory [batch, 1, feature] makes each one redundant."""
        return cosine_similarity(new, memories)

    @abstractmethod
    def encode(self, step: Transition) -> Tensor: ...

    @abstractmethod
    def encode_recalled(self, embedding: Tensor) -> Tensor:
        """The same for a reconstruction that is written back."""

    @abstractmethod
    def survey(
        self, bank: Bank, present: Tensor, context: Tensor, change: Tensor, starts: Tensor, focus: Tensor
    ) -> Survey:
        """For the steps [time, batch] of `starts`, which follow `focus` [batch, head, age].

        Each row has the memory that it will write, `present`, its `context`, and the `change` in what it sees.
        """

    @abstractmethod
    def read(self, bank: Bank, readers: Readers, context: Tensor, survey: Survey) -> WorkingRead:
        """`context` [row, context] has just the rows of `readers`.

        The features say how far the first head's result is from the cue. Without that, "have I seen this?" is a parity
        problem for the layers above.
        """

    def _open(self, bank: Bank, readers: Readers, timing: Tensor) -> tuple[OpenBank, Tensor]:
        """Also returns each slot's score for its age [column, read, head, slot], given `timing` [row, head, age]."""
        memories = readers.of(bank.embeddings)
        if torch.is_grad_enabled() and len(bank.ages) == len(bank.embeddings):
            memories = memories.clone()  # a live bank is written again before the gradient is taken
        ages = readers.among(bank.ages).clamp_(max=self.slots + 1).unsqueeze(2)
        by_age = self.addressing.by_age(readers.pack(timing), self.slots)
        opened = OpenBank(readers, self.addressing, memories, ages, ages.amax(3, keepdim=True).sign().float())
        return opened, by_age.gather(3, ages.expand(-1, -1, by_age.shape[2], -1))


class OpenBank(NamedTuple):
    """A bank as its readers see it."""

    readers: Readers
    addressing: Addressing
    memories: Tensor  # [column, slot, feature]
    ages: Tensor  # [column, read, 1, slot]
    has_any: Tensor  # [column, read, 1, 1]

    def search(self, keys: Tensor, by_age: Tensor) -> Tensor:
        """keys [row, head, feature] → weights [column, read, head, slot]"""
        return (self.addressing.by_content(self.readers.pack(keys), self.memories) + by_age).softmax(3)

    def means(self, weights: Tensor) -> Tensor:
        """[row, head, feature], and 0 if the bank is empty."""
        means = (weights.flatten(1, 2) @ self.memories).unflatten(1, weights.shape[1:3])
        return self.readers.unpack(means * self.has_any)
