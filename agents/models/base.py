"""The interface between an agent and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_index, tree_map, tree_stack
from reconmem.memory.encoders.encoder import Encoder, Percept
from reconmem.memory.encoders.layers import lively_linear

OPERATIONS = ("look", "working", "reconstructive", "output")
LOOK, WORKING, RECONSTRUCTIVE, OUTPUT = range(4)
LAYOUT_GAIN = 0.25  # a layout has so many features that at full size it would drown out a question

State = Any  # tensors in nested tuples, each with the batch on its first axis
Chooser = Callable[[int, Tensor], Tensor]  # (tick, the head's logits [batch, operation]) → operations [batch]


class Thought(NamedTuple):
    """What an agent makes of one environment step."""

    outlook: Tensor  # [batch, outlook_size], for the critic; it must not depend on this step's operations
    conclusion: Tensor  # [batch, conclusion_size], for the task network
    operations: Tensor  # [batch, tick], filled up with OUTPUT
    operation_logits: Tensor  # [batch, tick, operation]
    penalty: Tensor  # [batch], added to the loss

    @classmethod
    def immediate(cls, features: Tensor) -> "Thought":
        """The thought of an agent that has no operations to choose among."""
        rows = features.shape[:-1]
        operations, logits = (
            features.new_zeros(*rows, 0, dtype=torch.long),
            features.new_zeros(*rows, 0, len(OPERATIONS)),
        )
        return cls(features, features, operations, logits, features.new_zeros(rows))


class Course(NamedTuple):
    """Steps that an agent has been through. Each has the leading axes [time, batch]."""

    seen: Tensor
    percept: Percept
    starts: Tensor  # true on an episode's first step
    operations: Tensor  # [time, batch, tick]
    heard: Tensor | None  # the view of each action, with `feeds_back`


def replayed(operations: Tensor) -> Chooser:
    """`operations` is [batch, tick]."""
    return lambda tick, logits: operations[:, tick]


class Agent(nn.Module, ABC):
    """Turns a percept and a state into a thought and the next state. Subclasses set the two sizes."""

    outlook_size: int
    conclusion_size: int
    max_operations = 0
    reads_traces = True  # if not, its percepts come without them, and a rollout is much smaller

    def __init__(self, encoder: Encoder, settings: AgentSettings) -> None:
        super().__init__()
        self.encoder = encoder
        self.sees_layout = settings.sees_layout
        self.sight = lively_linear(encoder.embedding_size + encoder.layout_size * self.sees_layout, settings.width)
        self.lesions: frozenset[int] = frozenset(map(OPERATIONS.index, settings.without))
        self.mixes_up_rows = False

    def see(self, percept: Percept) -> Tensor:
        """The trainable view [..., width] of frozen features. It is computed for all steps of a sequence at once."""
        features = (
            torch.cat([percept.embedding, LAYOUT_GAIN * percept.layout], -1) if self.sees_layout else percept.embedding
        )
        return self.sight(features).relu()

    def initial_state(self, batch: int) -> State:
        return ()

    def reset(self, state: State, rows: Tensor) -> State:
        """Begin new episodes in `rows`. Values are replaced, not multiplied, so neither NaN nor gradient survives."""
        return tree_map(lambda old, new: old.index_copy(0, rows, new), state, self.initial_state(len(rows)))

    def hear(self, output: Tensor, state: State) -> State:
        """Take in a view [batch, width] of the action that ended the step (§2.2.4). Only `feeds_back` calls this."""
        raise NotImplementedError

    @contextmanager
    def lesioned(self, operations: Iterable[int]) -> Iterator[None]:
        """Make `operations` return zeros."""
        before, self.lesions = self.lesions, self.lesions.union(operations)
        try:
            yield
        finally:
            self.lesions = before

    @contextmanager
    def misremembering(self) -> Iterator[None]:
        """Make each look and read draw on another row of the batch."""
        self.mixes_up_rows = True
        try:
            yield
        finally:
            self.mixes_up_rows = False

    def restart(self, state: State, starts: Tensor) -> State:
        """`reset` the rows where `starts` [batch] is true."""
        rows = starts.nonzero().squeeze(1)
        return self.reset(state, rows) if len(rows) else state

    def replay(self, course: Course, state: State) -> Thought:
        """The thoughts [time, batch, ...] that `step` has on `course`. An agent may have a faster way to the same."""
        thoughts = []
        for time, seen in enumerate(course.seen):
            state = self.restart(state, course.starts[time])
            thought, state = self.step(seen, tree_index(course.percept, time), state, replayed(course.operations[time]))
            thoughts.append(thought)
            if course.heard is not None:
                state = self.hear(course.heard[time], state)
        return tree_stack(thoughts)

    @abstractmethod
    def step(self, seen: Tensor, percept: Percept, state: State, choose: Chooser) -> tuple[Thought, State]:
        """One environment step, where `seen` is `see(percept)`. It may change `state` in place."""
