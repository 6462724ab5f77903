"""The agent of §2.2: a controller whose four-way head looks, reads, reconstructs or acts."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.agents.base import LOOK, OPERATIONS, OUTPUT, RECONSTRUCTIVE, WORKING, Agent, Chooser, Thought
from reconmem.agents.controller import Controller, ControllerState
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_index, tree_leaves, tree_map
from reconmem.memory.addressing import Prior
from reconmem.memory.bank import Bank
from reconmem.memory.encoder import Encoder, Percept
from reconmem.memory.keys import FactorisedKey
from reconmem.memory.layers import lively_linear
from reconmem.memory.motion import Motion
from reconmem.memory.reconstructive import ReconstructiveMemory, TraceBank
from reconmem.memory.working import WorkingMemory

READS = (LOOK, WORKING, RECONSTRUCTIVE)
KEY_BARRIER = 0.01


class ReconstructiveState(NamedTuple):
    controller: ControllerState
    working: Bank
    traces: TraceBank
    last_layout: Tensor  # [batch, top unit], or no columns if motion is not kept


class ReadRecord(NamedTuple):
    """A look or a read, for reports."""

    operation: int
    rows: Tensor  # [row], the batch rows that chose it
    weights: Tensor | None  # [row, head, slot]; a look reads no bank
    ages: Tensor | None  # [row, slot]
    code: Tensor | None  # [row, code], of the unit key; a working read has none

    def best_ages(self) -> list[int | None]:
        """For each row, how many steps ago its first head's best match was seen. None if the bank was empty."""
        if self.weights is None or self.ages is None:
            return [0] * len(self.rows)
        return [age or None for age in self.ages.gather(1, self.weights[:, 0].argmax(1, keepdim=True))[:, 0].tolist()]


class ReconstructiveAgent(Agent):
    def __init__(self, encoder: Encoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        width, features = settings.width, encoder.embedding_size
        context = 2 * width  # the controller's output y, beside what is seen now
        self.max_operations = settings.max_operations
        self.outlook_size = context
        self.conclusion_size = context + len(READS) * width

        self.controller = Controller(width)
        self.head = nn.Linear(context, len(OPERATIONS))
        self.keeps_layout = settings.keeps_layout
        self.motion = Motion(encoder.map_shapes if settings.keeps_motion else ())
        extra_size = encoder.layout_size * self.keeps_layout + self.motion.size
        by_content = Prior(settings.resemblance, recency=0)
        self.working = WorkingMemory(context, features, settings.working_capacity, by_content, extra_size)
        self.reconstructive = ReconstructiveMemory(
            context, features, settings.reconstructive_capacity, settings.recalled, by_content
        )
        self.keys = FactorisedKey(encoder)
        self.key_code = nn.Sequential(
            lively_linear(context, width), nn.ReLU(), nn.Linear(width, sum(self.keys.request_sizes))
        )
        self.read_sizes = (self.keys.recall_size, self.working.read_size, self.keys.recall_size)
        # The banks hold frozen features. Projecting them when read trains on old memories without a path through time.
        self.projections = nn.ModuleList(lively_linear(size, width, bias=False) for size in self.read_sizes)
        self.emphases = nn.ModuleList(lively_linear(context, width) for _ in READS)  # a question picks what matters
        self.operation_marks = nn.Parameter(torch.randn(len(READS), width))  # tells the controller what it just did
        self.on_read: Callable[[ReadRecord], None] | None = None

    def initial_state(self, batch: int) -> ReconstructiveState:
        return ReconstructiveState(
            self.controller.initial_state(batch),
            self.working.empty(batch),
            self.reconstructive.empty(batch, self.encoder),
            self.head.weight.new_zeros(batch, self.encoder.layout_size if self.motion.size else 0),
        )

    def reset(self, state: ReconstructiveState, rows: Tensor) -> ReconstructiveState:
        """Only occupied slots are ever decoded, so emptying the catalogue forgets the traces."""
        for tensor in tree_leaves((state.working, state.traces.catalogue, state.last_layout)):
            tensor.index_fill_(0, rows, 0)
        return state._replace(controller=tree_map(lambda tensor: tensor.index_fill(0, rows, 0), state.controller))

    def step(
        self, seen: Tensor, percept: Percept, state: ReconstructiveState, choose: Chooser
    ) -> tuple[Thought, ReconstructiveState]:
        y, controller = self.controller(seen, state.controller)
        outlook = context = torch.cat([y, seen], 1)
        latest = [torch.zeros_like(seen)] * len(READS)  # each operation's result goes straight to the task network too
        thinking = seen.new_ones(len(seen), dtype=torch.bool)
        operations, logits, penalty = [], [], seen.new_zeros(len(seen))

        for tick in range(self.max_operations):
            logits.append(self.head(context))
            operations.append(choose(tick, logits[-1]).masked_fill(~thinking, OUTPUT))
            thinking = operations[-1] != OUTPUT
            groups, inputs = [], []
            for operation in READS:  # only the rows that chose an operation compute it
                rows = (operations[-1] == operation).nonzero().squeeze(1)
                if len(rows):
                    features, code = self.operate(operation, rows, context, percept, state)
                    if code is not None:
                        penalty = penalty.index_add(0, rows, KEY_BARRIER * self.keys.barrier(code))
                    result = self.projections[operation](features) * (1 + self.emphases[operation](context[rows]))
                    latest[operation] = latest[operation].index_copy(0, rows, result)
                    groups.append(rows)
                    inputs.append(result + self.operation_marks[operation])
            if groups:
                y, controller = self._tick(torch.cat(groups), torch.cat(inputs), y, controller)
                context = torch.cat([y, seen], 1)

        self._write(percept, state)  # last, so that this step's reads see only the past
        conclusion = torch.cat([context, *latest], 1)
        thought = Thought(outlook, conclusion, torch.stack(operations, 1), torch.stack(logits, 1), penalty)
        return thought, state._replace(controller=controller)

    def operate(
        self, operation: int, rows: Tensor, context: Tensor, percept: Percept, state: ReconstructiveState
    ) -> tuple[Tensor, Tensor | None]:
        """Run one operation for `rows` of the batch. Return its result [row, feature], and any unit key's code."""
        context, present = context.index_select(0, rows), percept.embedding.index_select(0, rows)
        if operation in self.lesions:
            return present.new_zeros(len(rows), self.read_sizes[operation]), None
        if self.mixes_up_rows:
            rows = rows.roll(1)
        weights = ages = code = None
        if operation == LOOK:  # §2.2.1
            features, code = self.keys.recall(self.encoder, tree_index(percept.trace, rows), self.key_code(context))
        elif operation == WORKING:  # §2.2.2
            features, weights = self.working.read(state.working, rows, context, present)
            ages = state.working.ages[rows]
        else:  # §2.2.3
            features, weights, code = self.reconstructive.read(
                state.traces, rows, context, present, self.key_code(context), self.keys, self.encoder
            )
            ages = state.traces.catalogue.ages[rows]
        if self.on_read:
            self.on_read(ReadRecord(operation, rows, weights, ages, code))
        return features, code

    def _write(self, percept: Percept, state: ReconstructiveState) -> None:
        parts = [percept.embedding, percept.layout] if self.keeps_layout else [percept.embedding]
        if self.motion.size:
            parts.append(self.motion(percept.layout, state.last_layout))
            state.last_layout.copy_(percept.layout)
        state.working.write(torch.cat(parts, 1))
        state.traces.write(percept)

    def _tick(self, rows: Tensor, inputs: Tensor, y: Tensor, state: ControllerState) -> tuple[Tensor, ControllerState]:
        """Tick the controller in `rows`, and leave the others as they are."""
        ticked = self.controller(inputs, tree_map(lambda tensor: tensor.index_select(0, rows), state))
        return tree_map(lambda old, new: old.index_copy(0, rows, new), (y, state), ticked)
