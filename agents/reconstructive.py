"""The agent of §2.2: a controller whose four-way head looks, reads, reconstructs or acts."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.agents.base import LOOK, OPERATIONS, OUTPUT, RECONSTRUCTIVE, WORKING, Agent, Chooser, Thought
from reconmem.agents.controller import Controller, ControllerState
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_index, tree_leaves, tree_map
from reconmem.memory.bank import Bank
from reconmem.memory.encoder import Encoder, Percept
from reconmem.memory.keys import FactorisedKey
from reconmem.memory.reconstructive import ReconstructiveMemory, TraceBank
from reconmem.memory.working import WorkingMemory

READS = (LOOK, WORKING, RECONSTRUCTIVE)
KEY_BARRIER = 0.01


class ReconstructiveState(NamedTuple):
    controller: ControllerState
    working: Bank
    traces: TraceBank


class ReadRecord(NamedTuple):
    """A read of either bank, for reports."""

    operation: int
    rows: Tensor  # [row], the batch rows that read
    weights: Tensor  # [row, head, slot]
    ages: Tensor  # [row, slot]
    key: Tensor | None  # [row, unit], for a reconstructive read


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
        self.working = WorkingMemory(context, features, settings.working_capacity)
        self.reconstructive = ReconstructiveMemory(
            context, features, settings.reconstructive_capacity, settings.recalled
        )
        self.expand_key = FactorisedKey(encoder)
        self.key_code = nn.Sequential(nn.Linear(context, width), nn.ReLU(), nn.Linear(width, self.expand_key.code_size))
        self.read_sizes = (features, self.working.read_size, features)
        # The banks hold frozen features. Projecting them when read trains on old memories without a path through time.
        self.projections = nn.ModuleList(nn.Linear(size, width, bias=False) for size in self.read_sizes)
        self.operation_marks = nn.Parameter(torch.randn(len(READS), width))  # tells the controller what it just did
        self.on_read: Callable[[ReadRecord], None] | None = None

    def initial_state(self, batch: int) -> ReconstructiveState:
        return ReconstructiveState(
            self.controller.initial_state(batch),
            self.working.empty(batch),
            self.reconstructive.empty(batch, self.encoder),
        )

    def reset(self, state: ReconstructiveState, rows: Tensor) -> ReconstructiveState:
        """Only occupied slots are ever decoded, so emptying the catalogue forgets the traces."""
        for tensor in tree_leaves((state.working, state.traces.catalogue)):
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
                    embedding, code = self.operate(operation, rows, context, percept, state)
                    if code is not None:
                        penalty = penalty.index_add(0, rows, KEY_BARRIER * self.expand_key.barrier(code))
                    result = self.projections[operation](embedding)
                    latest[operation] = latest[operation].index_copy(0, rows, result)
                    groups.append(rows)
                    inputs.append(result + self.operation_marks[operation])
            if groups:
                y, controller = self._tick(torch.cat(groups), torch.cat(inputs), y, controller)
                context = torch.cat([y, seen], 1)

        # Written last, so that this step's reads see only the past.
        state.working.write(percept.embedding)
        state.traces.write(percept)
        conclusion = torch.cat([context, *latest], 1)
        thought = Thought(outlook, conclusion, torch.stack(operations, 1), torch.stack(logits, 1), penalty)
        return thought, state._replace(controller=controller)

    def operate(
        self, operation: int, rows: Tensor, context: Tensor, percept: Percept, state: ReconstructiveState
    ) -> tuple[Tensor, Tensor | None]:
        """Run one operation for `rows` of the batch. Return its embedding [row, feature], and any unit key's code."""
        context, present = context.index_select(0, rows), percept.embedding.index_select(0, rows)
        if operation in self.lesions:
            return present.new_zeros(len(rows), self.read_sizes[operation]), None
        if operation == WORKING:  # §2.2.2
            code, key, bank = None, None, state.working
            embedding, weights = self.working.read(bank, rows, context, present)
        else:
            code, bank = self.key_code(context), state.traces.catalogue
            key = self.expand_key(code)
            if operation == LOOK:  # §2.2.1
                return self.encoder.recall(tree_index(percept.trace, rows), key), code
            # §2.2.3
            embedding, weights = self.reconstructive.read(state.traces, rows, context, present, key, self.encoder)
        if self.on_read:
            self.on_read(ReadRecord(operation, rows, weights, bank.ages[rows], key))
        return embedding, code

    def _tick(self, rows: Tensor, inputs: Tensor, y: Tensor, state: ControllerState) -> tuple[Tensor, ControllerState]:
        """Tick the controller in `rows`, and leave the others as they are."""
        ticked = self.controller(inputs, tree_map(lambda tensor: tensor.index_select(0, rows), state))
        return tree_map(lambda old, new: old.index_copy(0, rows, new), (y, state), ticked)
