"""The interface between an agent and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_index, tree_map, tree_stack
from reconmem.archive import Tensors
from reconmem.errors import InputError
from reconmem.memory.banks.reconstructive import Recalled
from reconmem.memory.encoders.layers import code_linear, high_gain_linear
from reconmem.memory.encoders.statistics import RunningStandardiser
from reconmem.memory.encoders.transitions import Transition, TransitionEncoder

OPERATIONS = ("look", "working", "reconstructive", "output")
LOOK, WORKING, RECONSTRUCTIVE, OUTPUT = range(4)
HINDSIGHT_GAIN = 1.5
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
    operation_prior: Tensor | None = None  # logits that the head is drawn to while much is at stake; by default, even
    facts: Tensor | None = None  # [batch, facts_by_action, action], which vote for each action as the task network says
    slots: Tensor | None = None  # [batch, bank], where the step was written; a replay is told
    recalled: Recalled | None = None  # [batch, tick, ...]; a replay may be told

    @classmethod
    def immediate(cls, features: Tensor) -> Thought:
        """The thought of an agent that has no operations to choose among."""
        rows = features.shape[:-1]
        operations, logits = (
            features.new_zeros(*rows, 0, dtype=torch.long),
            features.new_zeros(*rows, 0, len(OPERATIONS)),
        )
        return cls(features, features, operations, logits, features.new_zeros(rows))


class Trajectory(NamedTuple):
    """Steps that an agent has been through. Each has the leading axes [time, batch]."""

    seen: Tensor
    percept: Transition
    starts: Tensor  # true on an episode's first step
    operations: Tensor  # [time, batch, tick]
    slots: Tensor | None  # [time, batch, bank]
    heard: Tensor | None  # the view of each action, with `feeds_back`
    recalled: Recalled | None = None


class ReadRecord(NamedTuple):
    """A look or a read, for reports."""

    operation: int
    rows: Tensor  # [row], the batch rows that chose it
    weights: Tensor | None  # [row, head, slot]; a look reads no bank
    ages: Tensor | None  # [row, slot]
    recalled: Tensor | None  # [row, slot]
    code: Tensor | None  # [row, code], of the unit key; a working read has none

    def best_ages(self) -> list[int | None]:
        """For each row, how many steps ago its first head's best match was seen. None if it never was."""
        if self.weights is None or self.ages is None or self.recalled is None:
            return [0] * len(self.rows)
        best = self.weights[:, 0].argmax(1, keepdim=True)
        return [age or None for age in (self.ages * ~self.recalled).gather(1, best)[:, 0].tolist()]


def replayed(operations: Tensor) -> Chooser:
    """`operations` is [batch, tick]."""
    return lambda tick, logits: operations[:, tick]


class Agent(nn.Module, ABC):
    """Turns a percept and a state into a thought and the next state. Subclasses set the two sizes."""

    outlook_size: int
    conclusion_size: int
    max_operations = 0
    offered: Sequence[int] = ()  # the looks and reads that its head chooses among
    facts_by_action = 0
    sized_by = "width"  # the settings to lower if its state is too large
    sees_change = True  # from the previous observation
    reads_traces = True  # if not, its percepts come without them, and a rollout is much smaller

    def __init__(self, encoder: TransitionEncoder, settings: AgentSettings) -> None:
        super().__init__()
        self.encoder = encoder
        self.sees_layout = settings.sees_layout
        self.sight = high_gain_linear(encoder.embedding_size + encoder.layout_size * self.sees_layout, settings.width)
        self.change = RunningStandardiser(encoder.embedding_size)
        self.hindsight = code_linear(encoder.transition_size + 1 + len(encoder.aligned), settings.width)
        self.lesions: frozenset[int] = frozenset(map(OPERATIONS.index, settings.without))
        self.on_read: Callable[[ReadRecord], None] | None = None

    def see(self, percept: Transition) -> Tensor:
        """The trainable view [..., width] of frozen features. It is computed for all steps of a sequence at once."""
        embedding = percept.embedding
        features = torch.cat([embedding, LAYOUT_GAIN * percept.layout], -1) if self.sees_layout else embedding
        scaled = [
            self.encoder.gain * embedding,
            self.changes(percept) * (self.sees_change * embedding.shape[-1] ** -0.5),
        ]
        acted_on = (self.encoder.by_action(embedding) * percept.action.unsqueeze(-2)).sum(-1)
        transition = torch.cat([*scaled, percept.action, percept.reward, percept.told, percept.first, acted_on], -1)
        return (self.sight(features) + self.hindsight(HINDSIGHT_GAIN * transition)).relu()

    def changes(self, percept: Transition) -> Tensor:
        """From the last embedding, with each feature on its own scale, so a position that creeps shows its speed."""
        return self.change((percept.embedding - percept.before) * (1 - percept.first))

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

    def make_room(self, episode_length: int) -> None:
        """Let banks that size themselves fit an episode."""

    def hold(self, slots: int) -> None:
        """Play with a working memory of this size, whatever it was in training."""
        raise InputError("only the reconstructive agent's working memory can be resized")

    def resized(self, state: State) -> State:
        """`state`, with any room that was made since it began."""
        return state

    def trimmed(self, state: State) -> State:
        """`state`, without any room that has been given up. Only training asks, since memories may go with it."""
        return state

    def banks(self, state: State) -> Tensors:
        """The tensors [env, slot, ...] of its banks, by name. They share their storage with `state`."""
        return {}

    def ages(self, state: State) -> Tensors:
        """Each bank's ages [env, slot], by its name. 0 marks a free slot."""
        return {name.removesuffix("/ages"): part for name, part in self.banks(state).items() if name.endswith("/ages")}

    def bytes_per_replayed_step(self, state: State) -> int:
        """What a replay keeps of one row's `state` for each step, until the gradient is taken."""
        return 0

    def restart(self, state: State, starts: Tensor) -> State:
        """`reset` the rows where `starts` [batch] is true."""
        rows = starts.nonzero().squeeze(1)
        return self.reset(state, rows) if len(rows) else state

    def replay(self, trajectory: Trajectory, state: State) -> Thought:
        """The thoughts [time, batch, ...] that `step` has on `trajectory`. An agent may have a faster way."""
        thoughts = []
        for time, seen in enumerate(trajectory.seen):
            state = self.restart(state, trajectory.starts[time])
            thought, state = self.step(
                seen, tree_index(trajectory.percept, time), state, replayed(trajectory.operations[time])
            )
            thoughts.append(thought)
            if trajectory.heard is not None:
                state = self.hear(trajectory.heard[time], state)
        return tree_stack(thoughts)

    @abstractmethod
    def step(self, seen: Tensor, percept: Transition, state: State, choose: Chooser) -> tuple[Thought, State]:
        """One environment step, where `seen` is `see(percept)`. It may change `state` in place."""
