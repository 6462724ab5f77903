"""The agent of §2.2: a controller whose four-way head looks, reads, reconstructs or acts."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.agents.models.base import LOOK, OPERATIONS, OUTPUT, RECONSTRUCTIVE, WORKING, Agent, Chooser, Thought
from reconmem.agents.networks.controller import Controller, ControllerState
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_index, tree_leaves, tree_map
from reconmem.memory.banks.addressing import BY_AGE, Prior
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.contiguity import aged, focused
from reconmem.memory.banks.reconstructive import Reconstruction, ReconstructiveMemory, TraceBank
from reconmem.memory.banks.working import WorkingMemory
from reconmem.memory.encoders.encoder import Encoder, Percept
from reconmem.memory.encoders.keys import KEYS
from reconmem.memory.encoders.layers import lively_linear
from reconmem.memory.encoders.motion import Motion

READS = (LOOK, WORKING, RECONSTRUCTIVE)
KEY_BARRIER = 0.01
EVICTION_WEIGHT = 0.1


class ReconstructiveState(NamedTuple):
    controller: ControllerState
    working: Bank
    traces: TraceBank
    last_layout: Tensor  # [batch, top unit], or no columns if motion is not kept
    focus: Tensor  # [batch, head, age], of the last working read; no heads unless it `follows_reads`


class Outcome(NamedTuple):
    """Of a look or a read."""

    features: Tensor  # [row, feature]
    losses: list[Tensor]  # each [row]
    reconstruction: Reconstruction | None = None
    focus: Tensor | None = None  # of the whole batch, if it has moved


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


class ReconstructiveAgent(Agent):
    def __init__(self, encoder: Encoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        width, features = settings.width, encoder.embedding_size
        context = 2 * width  # the controller's output y, beside what is seen now
        self.max_operations = settings.max_operations
        self.reads_traces = not self.lesions >= {LOOK, RECONSTRUCTIVE}
        self.outlook_size = context
        self.conclusion_size = context + len(READS) * width

        self.controller = Controller(width)
        self.head = nn.Linear(context, len(OPERATIONS))
        self.keeps_layout, self.persistent = settings.keeps_layout, settings.persistent
        self.motion = Motion(encoder.map_shapes if settings.keeps_motion else ())
        extra_size = encoder.layout_size * self.keeps_layout + self.motion.size
        by_content = Prior(settings.resemblance, recency=0)
        self.working = WorkingMemory(
            context,
            features,
            settings.working_capacity,
            (by_content, BY_AGE._replace(recency=settings.recency)),
            extra_size,
            settings.eviction,
            settings.writes_back,
            settings.follows_reads,
            settings.tallies,
        )
        self.keys = KEYS[settings.key](encoder, settings.key_layers, settings.key_density)
        self.reconstructive = ReconstructiveMemory(
            context,
            encoder,
            self.keys,
            settings.reconstructive_capacity,
            settings.recalled,
            by_content,
            settings.mechanisms(),
        )
        self.key_code = nn.Sequential(
            lively_linear(context, width), nn.ReLU(), nn.Linear(width, self.keys.request_size)
        )
        self.read_sizes = (self.keys.recall_size, self.working.read_size, self.reconstructive.read_size)
        # The banks hold frozen features. Projecting them when read trains on old memories without a path through time.
        self.projections = nn.ModuleList(lively_linear(size, width, bias=False) for size in self.read_sizes)
        self.emphases = nn.ModuleList(lively_linear(context, width) for _ in READS)  # a question picks what matters
        self.operation_marks = nn.Parameter(torch.randn(len(READS), width))  # tells the controller what it just did
        self.on_read: Callable[[ReadRecord], None] | None = None

    def initial_state(self, batch: int) -> ReconstructiveState:
        return ReconstructiveState(
            self.controller.initial_state(batch),
            self.working.empty(batch),
            self.reconstructive.empty(batch),
            self.head.weight.new_zeros(batch, self.encoder.layout_size if self.motion.size else 0),
            self.working.no_focus(batch),
        )

    def reset(self, state: ReconstructiveState, rows: Tensor) -> ReconstructiveState:
        """Only occupied slots are ever decoded, so emptying the catalogue forgets the traces."""
        banks = () if self.persistent else (state.working, state.traces.catalogue)
        for tensor in tree_leaves((banks, state.last_layout)):
            tensor.index_fill_(0, rows, 0)
        controller, focus = tree_map(lambda tensor: tensor.index_fill(0, rows, 0), (state.controller, state.focus))
        return state._replace(controller=controller, focus=focus)

    def step(
        self, seen: Tensor, percept: Percept, state: ReconstructiveState, choose: Chooser
    ) -> tuple[Thought, ReconstructiveState]:
        y, controller = self.controller(seen, state.controller)
        outlook = context = torch.cat([y, seen], 1)
        latest = [torch.zeros_like(seen)] * len(READS)  # each operation's result goes straight to the task network too
        thinking = seen.new_ones(len(seen), dtype=torch.bool)
        operations, logits, penalty = [], [], seen.new_zeros(len(seen))
        reconstructions: list[Reconstruction] = []

        for tick in range(self.max_operations):
            logits.append(self.head(context))
            operations.append(choose(tick, logits[-1]).masked_fill(~thinking, OUTPUT))
            thinking = operations[-1] != OUTPUT
            groups, inputs = [], []
            for operation in READS:  # only the rows that chose an operation compute it
                rows = (operations[-1] == operation).nonzero().squeeze(1)
                if len(rows):
                    features, losses, reconstruction, focus = self.operate(operation, rows, context, percept, state)
                    state = state if focus is None else state._replace(focus=focus)
                    for loss in losses:
                        penalty = penalty.index_add(0, rows, loss)
                    reconstructions += [reconstruction] if reconstruction else []
                    result = self.projections[operation](features) * (1 + self.emphases[operation](context[rows]))
                    latest[operation] = latest[operation].index_copy(0, rows, result)
                    groups.append(rows)
                    inputs.append(result + self.operation_marks[operation])
            if groups:
                y, controller = self._tick(torch.cat(groups), torch.cat(inputs), y, controller)
                context = torch.cat([y, seen], 1)

        self._write(percept, reconstructions, state)  # last, so that this step's reads see only the past
        conclusion = torch.cat([context, *latest], 1)
        thought = Thought(outlook, conclusion, torch.stack(operations, 1), torch.stack(logits, 1), penalty)
        return thought, state._replace(controller=controller, focus=aged(state.focus))

    def hear(self, output: Tensor, state: ReconstructiveState) -> ReconstructiveState:
        return state._replace(controller=self.controller(output, state.controller)[1])

    def operate(
        self, operation: int, readers: Tensor, context: Tensor, percept: Percept, state: ReconstructiveState
    ) -> Outcome:
        """Run one operation for the rows `readers` of the batch."""
        context, present = context.index_select(0, readers), percept.embedding.index_select(0, readers)
        if operation in self.lesions:
            return Outcome(present.new_zeros(len(readers), self.read_sizes[operation]), [])
        rows = readers.roll(1) if self.mixes_up_rows else readers
        weights = code = reconstruction = focus = None
        bank, eviction = state.traces.catalogue, self.reconstructive.eviction
        if operation == LOOK:  # §2.2.1
            cue = state.traces.newest_units(rows) if self.keys.takes_cue else None
            features, code = self.keys.recall(
                self.encoder, tree_index(percept.trace, rows), self.key_code(context), cue
            )
        elif operation == WORKING:  # §2.2.2
            bank, eviction = state.working, self.working.eviction
            features, weights = self.working.read(bank, rows, context, present, state.focus)
            focus = focused(state.focus, rows, weights, bank.ages[rows]) if self.working.contiguity else None
        else:  # §2.2.3
            features, weights, code, reconstruction = self.reconstructive.read(
                state.traces, rows, context, present, self.key_code(context), lambda: tree_index(percept.trace, readers)
            )
        if self.on_read:
            ages, recalled = (None, None) if weights is None else (bank.ages[rows], bank.recalled[rows])
            self.on_read(ReadRecord(operation, rows, weights, ages, recalled, code))
        losses = [] if code is None else [KEY_BARRIER * self.keys.barrier(code)]
        if weights is not None and (loss := eviction.loss(bank, rows, weights)) is not None:
            losses.append(EVICTION_WEIGHT * loss)
        return Outcome(features, losses, reconstruction, focus)

    def _write(self, percept: Percept, reconstructions: list[Reconstruction], state: ReconstructiveState) -> None:
        memory = self._kept(percept)
        if self.motion.size:
            memory = torch.cat([memory, self.motion(percept.layout, state.last_layout)], 1)
            state.last_layout.copy_(percept.layout)
        state.working.write(memory, self.working.eviction)
        if self.reads_traces:
            self.reconstructive.write(state.traces, percept)
        for reconstruction in reconstructions:
            still = nn.functional.pad(self._kept(reconstruction.percept), (0, self.motion.size))
            state.working.write_back(reconstruction.rows, still, self.working.eviction)
            self.reconstructive.write_back(state.traces, reconstruction)

    def _kept(self, percept: Percept) -> Tensor:
        return torch.cat([percept.embedding, percept.layout], 1) if self.keeps_layout else percept.embedding

    def _tick(self, rows: Tensor, inputs: Tensor, y: Tensor, state: ControllerState) -> tuple[Tensor, ControllerState]:
        """Tick the controller in `rows`, and leave the others as they are."""
        ticked = self.controller(inputs, tree_map(lambda tensor: tensor.index_select(0, rows), state))
        return tree_map(lambda old, new: old.index_copy(0, rows, new), (y, state), ticked)
