"""The agent of §2.2: a controller whose four-way head looks, reads, reconstructs or acts."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_exporting

from reconmem.agents.models.base import (
    LOOK,
    OPERATIONS,
    OUTPUT,
    RECONSTRUCTIVE,
    WORKING,
    Agent,
    Chooser,
    ReadRecord,
    Thought,
    Trajectory,
    replayed,
)
from reconmem.agents.networks import head
from reconmem.agents.networks.controller import Controller, ControllerState
from reconmem.agents.networks.memories import build_working_memory, trace_mechanisms
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_bytes, tree_index, tree_map
from reconmem.archive import Tensors, prefixed
from reconmem.errors import check_range
from reconmem.memory.banks.addressing import Prior
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.readers import Readers, chosen
from reconmem.memory.banks.reconstructive import Recalled, Reconstruction, ReconstructiveMemory, TraceBank
from reconmem.memory.banks.working import Survey, WorkingRead
from reconmem.memory.encoders.encoder import Percept, Trace
from reconmem.memory.encoders.keys import KEYS
from reconmem.memory.encoders.layers import code_linear, high_gain_linear
from reconmem.memory.encoders.motion import Motion
from reconmem.memory.encoders.transitions import Transition, TransitionEncoder

READS = (LOOK, WORKING, RECONSTRUCTIVE)
KEY_BARRIER = 0.01
EVICTION_WEIGHT = 0.1
FAINT = 0.1  # a mean square, under which a result is not brought up to 1
SEEKING = 0.3  # at first, the weight of the present embedding among the features that a recall seeks
MOST_HELD = 20_000  # slots
SPARE_ROOM = 0.7  # a bank that sizes itself shrinks once episodes need less than this share of it


class ReconstructiveState(NamedTuple):
    controller: ControllerState
    working: Bank
    traces: TraceBank
    last_layout: Tensor  # [batch, top unit], or no columns if motion is not kept
    focus: Tensor  # [batch, head, age], where the working read's cursors stand


class Outcome(NamedTuple):
    """Of a look or a read."""

    rows: Tensor
    features: Tensor  # [row, feature]
    losses: tuple[Tensor, ...] = ()  # each [row]
    reconstruction: Reconstruction | None = None
    working: WorkingRead | None = None
    recalled: Recalled | None = None


class ReconstructiveAgent(Agent):
    """A result joins the context of the step's next operation, and goes straight to the task network.

    With `carries_reads` the controller ticks on it, as in §2.2, so it reaches later steps too. Otherwise no step's
    context depends on an earlier one's reads, and a replay makes all of a window's reads at once.
    """

    sized_by = "reconstructive_capacity or working_capacity"

    def __init__(self, encoder: TransitionEncoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        width, context = settings.width, 2 * settings.width  # the controller's output y, beside what is seen now
        if encoder.is_raw:  # its trace is its embedding, so there is nothing to reconstruct
            self.lesions |= {LOOK, RECONSTRUCTIVE}
        self.offered = [read for read in READS if settings.is_legacy or read not in self.lesions]
        self.max_operations = settings.max_operations or min(max(len(self.offered), 1), 2)
        self.carries_reads = settings.carries_reads
        self.reads_traces = not self.lesions >= {LOOK, RECONSTRUCTIVE}
        mechanisms = trace_mechanisms(settings)
        self.unrolls = mechanisms.unrolls and not (settings.carries_reads or settings.feeds_back)
        self.keeps_layout, self.persistent = settings.keeps_layout, settings.persistent

        self.controller = Controller(width, settings.layers)
        self.head = head.Head(context, self.offered, not settings.is_legacy, is_eager="eager_head" in settings.legacy)
        self.motion = Motion(encoder.layout_shapes if settings.keeps_motion else ())
        self.working = build_working_memory(context, encoder, self.motion.size, settings)
        self.keys = KEYS[settings.key](encoder, settings.key_layers, settings.key_density, settings.decodes)
        capacity = settings.reconstructive_capacity if self.reads_traces or settings.is_legacy else 1
        self.reconstructive = ReconstructiveMemory(
            context,
            encoder,
            self.keys,
            capacity,
            settings.recalled,
            Prior(settings.resemblance, 0),
            mechanisms,
        )
        self.replays_recalls = (
            self.reads_traces and self.keys.glances and not (settings.imagines or settings.checks_fidelity)
        )
        self.key_code = nn.Sequential(
            high_gain_linear(context, width), nn.ReLU(), nn.Linear(width, self.keys.request_size)
        )
        self.levels_results = len(self.offered) > 1 and "loud_reads" not in settings.legacy  # or one drowns the rest
        self.keys.levels_places = self.reads_traces and "loud_reads" not in settings.legacy
        self.seeking = _constant(context, SEEKING) if self.keys.levels_places else None  # of what is in view now
        self.read_sizes = (self.keys.recall_size, self.working.read_size, self.reconstructive.read_size)
        # The banks hold frozen features. Projecting them when read trains on old memories without a path through time.
        self.projections = nn.ModuleList(
            code_linear(size, width) if read == WORKING else high_gain_linear(size, width, bias=False)
            for read, size in enumerate(self.read_sizes)
        )
        self.emphases = nn.ModuleList(high_gain_linear(context, width) for _ in READS)  # a question picks what matters
        self.operation_marks = nn.Parameter(torch.randn(len(READS), width))  # tells the controller what it just did

        self.keeps_repeats = not self.carries_reads and self.max_operations > 1  # apart from each read's first result
        if self.keeps_repeats:  # from 0, or an untrained result would drown the question that the next read puts
            self.uptake = nn.Parameter(torch.zeros(len(READS), width))
        self.outlook_size = context + self.working.tally_size
        self.conclusion_size = context + (len(self.offered) + self.keeps_repeats) * width
        self.facts_by_action = self.working.facts_by_action

    def initial_state(self, batch: int) -> ReconstructiveState:
        return ReconstructiveState(
            self.controller.initial_state(batch),
            self.working.empty(batch),
            self.reconstructive.empty(batch),
            self.head.weight.new_zeros(batch, self.encoder.layout_size if self.motion.size else 0),
            self.working.no_focus(batch),
        )

    def reset(self, state: ReconstructiveState, rows: Tensor) -> ReconstructiveState:
        if not self.persistent:
            state.working.forget(rows)
            state.traces.catalogue.forget(rows)
        brief = (state.controller, state.last_layout, state.focus)
        controller, last_layout, focus = tree_map(lambda tensor: tensor.index_fill(0, rows, 0), brief)
        return state._replace(controller=controller, last_layout=last_layout, focus=focus)

    def make_room(self, episode_length: int) -> None:
        wanted = self.working.most_slots if self.persistent else 8 * math.ceil(episode_length / 8)
        if not SPARE_ROOM * self.working.slots < wanted <= self.working.slots:
            self.working.slots = min(max(wanted, self.working.fewest_slots), self.working.most_slots)

    def hold(self, slots: int) -> None:
        check_range("working_capacity", slots, 1, MOST_HELD, whole=True)
        self.working.slots = slots

    def resized(self, state: ReconstructiveState) -> ReconstructiveState:
        slots = self.working.slots
        if state.working.ages.shape[1] < slots:
            state = state._replace(working=state.working.widened(slots))
        return state._replace(focus=F.pad(state.focus, (0, slots + 2 - state.focus.shape[2])))

    def trimmed(self, state: ReconstructiveState) -> ReconstructiveState:
        is_wide = state.working.ages.shape[1] > self.working.slots
        return state._replace(working=state.working.narrowed(self.working.slots)) if is_wide else state

    def banks(self, state: ReconstructiveState) -> Tensors:
        traces = {"units": state.traces.units, "switches": state.traces.switches, **state.traces.catalogue._asdict()}
        return prefixed("working", state.working._asdict()) | prefixed("reconstructive", traces)

    def bytes_per_replayed_step(self, state: ReconstructiveState) -> int:
        return 8 * state.working.ages.nbytes if self.unrolls else tree_bytes(state.working)

    def step(
        self, seen: Tensor, percept: Transition, state: ReconstructiveState, choose: Chooser
    ) -> tuple[Thought, ReconstructiveState]:
        y, controller = self.controller(seen, state.controller)
        memory, starts = self._memory(percept, state.last_layout), percept.first.T > 0
        state = state._replace(controller=controller)
        thought, state, reconstructions = self._think(seen, y, percept, memory, starts, state, choose)
        slots = self._write(
            percept, memory, reconstructions, state
        )  # last, so that this step's reads see only the past
        return thought._replace(slots=slots), state._replace(last_layout=percept.layout) if self.motion.size else state

    def replay(self, trajectory: Trajectory, state: ReconstructiveState) -> Thought:
        seen, percept, starts, operations, slots, _, known = trajectory
        if not self.unrolls or slots is None:
            return super().replay(trajectory, state)
        y = self.controller.run(seen, starts, state.controller)
        last_layouts = state.last_layout
        if self.motion.size:
            last_layouts = (torch.cat([last_layouts[None], percept.layout[:-1]]) * ~starts.unsqueeze(2)).flatten(0, 1)
        if known:  # nothing is decoded, so the lower layers need not be copied
            percept = percept._replace(trace=self.encoder.only_tops(percept.trace))
            state = state._replace(
                traces=TraceBank(state.traces.catalogue, *self.encoder.only_tops(Trace(*state.traces[1:])))
            )
        rows, known = tree_map(lambda part: part.flatten(0, 1), (percept, known))
        memory, forgets = self._memory(rows, last_layouts), starts & (not self.persistent)
        state = state._replace(
            working=state.working.unrolled(memory.unflatten(0, starts.shape), slots[..., 0], forgets)
        )
        if self.reads_traces:
            state = state._replace(traces=state.traces.unrolled(Percept(*percept[:3]), slots[..., 1], forgets))
        choose = replayed(operations.flatten(0, 1))
        thought, _, _ = self._think(seen.flatten(0, 1), y.flatten(0, 1), rows, memory, starts, state, choose, known)
        return tree_map(lambda part: part.unflatten(0, starts.shape), thought)._replace(slots=slots)

    def hear(self, output: Tensor, state: ReconstructiveState) -> ReconstructiveState:
        return state._replace(controller=self.controller(output, state.controller)[1])

    def _think(
        self,
        seen: Tensor,
        y: Tensor,
        percept: Transition,
        memory: Tensor,
        starts: Tensor,
        state: ReconstructiveState,
        choose: Chooser,
        known: Recalled | None = None,
    ) -> tuple[Thought, ReconstructiveState, list[Reconstruction]]:
        """Run the operations of the steps [time, batch] in `starts`. The other tensors have a row for each step."""
        first_context = context = torch.cat([y, seen], 1)
        survey = self.working.survey(state.working, memory, context, self.changes(percept), starts, state.focus)
        outlook, repeats = torch.cat([context, survey.tally], 1), torch.zeros_like(seen)
        results = dict.fromkeys(self.offered, repeats)
        facts = seen.new_zeros(len(seen), self.facts_by_action, survey.facts.shape[2])
        has_run = seen.new_zeros(len(seen), len(OPERATIONS), dtype=torch.bool)
        recalled = self._nothing_recalled(seen)
        ticks, penalty, reconstructions = [], seen.new_zeros(len(seen)), []

        for tick in range(self.max_operations):
            logits, prior = self.head(context, has_run)
            picks = choose(tick, logits).masked_fill(has_run[:, OUTPUT], OUTPUT)
            ticks.append((picks, logits, prior))
            for operation in self.offered:  # only the rows that chose an operation compute it
                reads = picks == operation
                if not (is_exporting() or reads.any()):
                    continue
                rows, features, losses, reconstruction, read, decoded = self.operate(
                    operation, reads.view_as(starts), context, percept, survey, state, tree_index(known, np.s_[:, tick])
                )
                for whole, part in zip(recalled, decoded, strict=True) if recalled and decoded else ():
                    whole[rows, tick, : part.shape[1]] = part
                result = self.projections[operation](features)
                result = result.addcmul(result, self.emphases[operation](context.index_select(0, rows)))
                if self.levels_results:
                    result = F.rms_norm(result, result.shape[1:], eps=FAINT)
                wanted = reads[rows].unsqueeze(1)  # all, unless it is being exported
                fresh = wanted & ~has_run[rows, operation, None] if self.keeps_repeats and tick else wanted
                if fresh is not wanted:
                    repeats = _put(repeats, rows, result, wanted & ~fresh)
                results[operation] = _put(results[operation], rows, result, fresh)
                if read:
                    survey, facts = read.survey, _put(facts, rows, read.facts, fresh.unsqueeze(2))
                for loss in losses:
                    penalty = penalty.index_add(0, rows, loss)
                reconstructions += [reconstruction] if reconstruction else []
                if self.carries_reads:
                    y, state = self._tick(rows, result + self.operation_marks[operation], y, state)
                elif tick + 1 < self.max_operations:  # not by `index_add`, which ONNX's optimiser takes for a copy
                    y = _put(y, rows, y.index_select(0, rows) + self.uptake[operation] * result, wanted)
            context, has_run = torch.cat([y, seen], 1), has_run.scatter(1, picks.unsqueeze(1), True)

        conclusion = [
            context if self.carries_reads else first_context,
            *results.values(),
            *[repeats][: self.keeps_repeats],
        ]
        operations, logits, priors = (torch.stack(parts, 1) for parts in zip(*ticks, strict=True))
        thought = Thought(
            outlook, torch.cat(conclusion, 1), operations, logits, penalty, priors, facts, recalled=recalled
        )
        return thought, state._replace(focus=survey.focus[-starts.shape[1] :]), reconstructions

    def _nothing_recalled(self, seen: Tensor) -> Recalled | None:
        """Room for what the steps decode, if a replay could use it."""
        if is_exporting() or not (self.unrolls and self.replays_recalls):
            return None
        shape = len(seen), self.max_operations, self.reconstructive.recalled
        return Recalled(seen.new_zeros(shape, dtype=torch.long), seen.new_zeros(*shape, self.keys.gain_size))

    def operate(
        self,
        operation: int,
        reads: Tensor,
        context: Tensor,
        percept: Transition,
        survey: Survey,
        state: ReconstructiveState,
        known: Recalled | None = None,
    ) -> Outcome:
        """Run one operation on the steps where `reads` [time, batch] is true."""
        if operation == WORKING and operation not in self.lesions:
            return self._read_working(Readers(reads), context, survey, state.working)
        (rows,) = chosen(reads.flatten())
        if operation in self.lesions:
            return Outcome(rows, context.new_zeros(len(rows), self.read_sizes[operation]))
        context, weights, reconstruction = context.index_select(0, rows), None, None
        request, seen, known = self.key_code(context), lambda: tree_index(percept.trace, rows), tree_index(known, rows)
        if operation == LOOK:  # §2.2.1
            cue = state.traces.newest_units(rows) if self.keys.takes_cue else None
            features, code, gain = self.keys.recall(
                self.encoder, seen(), request, cue, known.gains[:, 0] if known else None
            )
            recalled = Recalled(rows.new_zeros(len(rows), 1), gain.detach().unsqueeze(1))
        else:  # §2.2.3
            present = percept.embedding[rows]
            if self.seeking:
                request = self.keys.seeking(request, self.seeking(context) * present)
            features, weights, code, recalled, reconstruction = self.reconstructive.read(
                state.traces, rows, context, present, request, seen, known
            )
        losses = (
            KEY_BARRIER * self.keys.barrier(code),
            *self._note(operation, rows, state.traces.catalogue, weights, code),
        )
        return Outcome(rows, features, losses, reconstruction, recalled=recalled)

    def _read_working(self, readers: Readers, context: Tensor, survey: Survey, bank: Bank) -> Outcome:
        """§2.2.2"""
        rows = readers.rows
        read = self.working.read(bank, readers, context.index_select(0, rows), survey)
        if not (self.on_read or self.working.eviction.heeds_reads):
            return Outcome(rows, read.features, working=read)
        weights = readers.unpack(torch.cat(read.weights, 2)) * (bank.ages[rows] > 0).unsqueeze(1)
        bank.mark_read(rows, weights)
        return Outcome(rows, read.features, self._note(WORKING, rows, bank, weights, None), working=read)

    def _note(
        self, operation: int, rows: Tensor, bank: Bank, weights: Tensor | None, code: Tensor | None
    ) -> tuple[Tensor, ...]:
        """Report a look or a read, and return what its bank's eviction has to learn from it."""
        if self.on_read:
            ages, recalled = (None, None) if weights is None else (bank.ages[rows], bank.recalled[rows])
            self.on_read(ReadRecord(operation, rows, weights, ages, recalled, code))
        eviction = (self.working if operation == WORKING else self.reconstructive).eviction
        loss = None if weights is None else eviction.loss(bank, rows, weights)
        return () if loss is None else (EVICTION_WEIGHT * loss,)

    def _memory(self, percept: Transition, last_layout: Tensor) -> Tensor:
        layout = [percept.layout] if self.keeps_layout else []
        motion = [self.motion(percept.layout, last_layout)] if self.motion.size else []
        return torch.cat([self.working.encode(percept), *layout, *motion], 1)

    def _write(
        self, percept: Transition, memory: Tensor, reconstructions: list[Reconstruction], state: ReconstructiveState
    ) -> Tensor:
        """Returns the slots [batch, bank] that the step took."""
        percept, memory = tree_map(Tensor.detach, (percept, memory)) if memory.requires_grad else (percept, memory)
        slots = [state.working.write(memory, self.working.eviction, self.working.likeness)]
        if self.reads_traces:
            slots.append(self.reconstructive.write(state.traces, Percept(*percept[:3])))
        for reconstruction in reconstructions:
            _, embedding, layout = reconstruction.percept
            kept = torch.cat([self.working.encode_recalled(embedding), *[layout][: self.keeps_layout]], 1)
            state.working.write_back(reconstruction.rows, F.pad(kept, (0, self.motion.size)), self.working.eviction)
            self.reconstructive.write_back(state.traces, reconstruction)
        return torch.stack(slots, 1)

    def _tick(
        self, rows: Tensor, inputs: Tensor, y: Tensor, state: ReconstructiveState
    ) -> tuple[Tensor, ReconstructiveState]:
        """Tick the controller in `rows`, and leave the others as they are."""
        ticked = self.controller(inputs, tree_map(lambda tensor: tensor.index_select(0, rows), state.controller))
        y, controller = tree_map(lambda old, new: old.index_copy(0, rows, new), (y, state.controller), ticked)
        return y, state._replace(controller=controller)


def _constant(inputs: int, value: float) -> nn.Linear:
    """A layer with one output, which starts at `value`."""
    layer = nn.Linear(inputs, 1)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, value)
    return layer


def _put(whole: Tensor, rows: Tensor, new: Tensor, where: Tensor) -> Tensor:
    return whole.index_copy(0, rows, new.where(where, whole.index_select(0, rows)))
