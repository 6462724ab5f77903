"""Reconstructive memory: whole traces, read through a unit key (§2.2.3)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_exporting

from reconmem.memory.banks.addressing import BY_CONTENT, Addressing, Prior
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.consolidation import consolidated
from reconmem.memory.banks.eviction import EVICTIONS
from reconmem.memory.banks.fidelity import fidelity
from reconmem.memory.banks.imagination import compose
from reconmem.memory.banks.readers import chosen
from reconmem.memory.banks.salience import Salience, detail
from reconmem.memory.banks.selection import SELECTIONS, Query
from reconmem.memory.encoders.encoder import Encoder, Percept, Trace
from reconmem.memory.encoders.keys import UnitKey
from reconmem.memory.settings import Consolidation

NEGLIGIBLE = 0.1  # a trace with less than this share of the best one's weight is not worth decoding


class TraceBank(NamedTuple):
    catalogue: Bank  # the traces' embeddings and ages, which reads select by
    units: Tensor  # [batch, slot, unit]
    switches: Tensor  # [batch, slot, pooled unit]

    def put(self, rows: Tensor, slots: Tensor, trace: Trace) -> None:
        self.units[rows, slots] = trace.units.to(self.units.dtype)
        self.switches[rows, slots] = trace.switches

    def fetch(self, rows: Tensor, slots: Tensor) -> Trace:
        flat = rows % len(self.units) * self.units.shape[1] + slots
        return Trace(
            self.units.flatten(0, 1).index_select(0, flat).float(), self.switches.flatten(0, 1).index_select(0, flat)
        )

    def unrolled(self, written: Percept, slots: Tensor, forgets: Tensor) -> TraceBank:
        """As `Bank.unrolled`."""
        traces = (
            torch.cat([held, new.transpose(0, 1).to(held.dtype)], 1)
            for held, new in zip(self[1:], written.trace, strict=True)
        )
        return TraceBank(self.catalogue.unrolled(written.embedding, slots, forgets), *traces)

    def details(self, encoder: Encoder, rows: Tensor) -> Tensor:
        """[row, slot]"""
        episodes, places = (rows, rows) if is_exporting() else (rows % len(self.units)).unique(return_inverse=True)
        tops = torch.cat([top.index_select(0, episodes) for top in encoder.top_units(self.units.detach())], 2)
        return detail(encoder, tops.flatten(0, 1)).view(len(episodes), -1)[places]

    def newest_units(self, rows: Tensor) -> Tensor:
        """[row, unit], of the last thing seen; 0 if there is none."""
        found, slots = ((self.catalogue.ages[rows] == 1) & ~self.catalogue.recalled[rows % len(self.units)]).max(1)
        return self.fetch(rows, slots).units.where(found.unsqueeze(1), 0)


class Reconstruction(NamedTuple):
    """Each row's best reconstruction, encoded again."""

    rows: Tensor  # [row], of the bank
    percept: Percept


class Recalled(NamedTuple):
    """What a read decoded, so that a replay of it need not."""

    ages: Tensor  # [row, ..., recalled], of the traces; 0 where there was none
    gains: Tensor  # [row, ..., recalled, feature], of each `Recall`


class ReconstructiveRead(NamedTuple):
    features: Tensor  # [row, read_size]
    weights: Tensor  # [row, 1 head, slot]
    code: Tensor  # [row, code_size], of the key over the best trace
    recalled: Recalled
    reconstruction: Reconstruction | None = None  # if it is to be written back


@dataclass(frozen=True)
class Mechanisms:
    """The variants of a reconstructive memory. `AgentSettings` describes each."""

    selection: str = "content"
    eviction: str = "redundant"
    writes_back: bool = False
    imagines: bool = False
    checks_fidelity: bool = False
    consolidate_after: int | None = None
    consolidation: Consolidation = field(default_factory=Consolidation)
    prefers_detail: bool = False

    @property
    def unrolls(self) -> bool:
        """Whether a window's reads can be made at once. The rest change the bank, or need all of it for each row."""
        return self.selection in ("content", "recency") and not (self.writes_back or self.consolidate_after)


class ReconstructiveMemory(nn.Module):
    """A selection weights the slots. The `recalled` best are reconstructed, re-encoded and mixed by weight.

    After that mixture, a read returns whichever are turned on of: the embedding of the same traces' parts composed,
    the best reconstruction's fidelity, and the share of the read that was itself only recalled.
    """

    def __init__(
        self,
        context_size: int,
        encoder: Encoder,
        keys: UnitKey,
        capacity: int,
        recalled: int,
        by_content: Prior = BY_CONTENT,
        mechanisms: Mechanisms = Mechanisms(),
    ) -> None:
        super().__init__()
        self.shared = encoder, keys  # in a tuple, so that their owner alone registers them
        self.capacity, self.mechanisms = capacity, mechanisms
        self.recalled = 1 if mechanisms.selection == "iterative" else min(recalled, capacity)
        self.addressing = Addressing(context_size, encoder.embedding_size, capacity, [by_content])
        self.selection = SELECTIONS[mechanisms.selection]()
        is_salient = mechanisms.prefers_detail and mechanisms.selection == "content" and encoder.map_shapes
        self.salience = Salience() if is_salient else None
        self.eviction = EVICTIONS[mechanisms.eviction](encoder.embedding_size)
        if mechanisms.imagines:  # lets the controller ask each memory for another part
            self.part_requests = nn.Linear(context_size, self.recalled * keys.request_size)
        extras = encoder.embedding_size * mechanisms.imagines + mechanisms.checks_fidelity + mechanisms.writes_back
        self.read_size = keys.recall_size + extras

    def empty(self, batch: int) -> TraceBank:
        encoder, device = self.shared[0], self.addressing.age_scores.device
        return TraceBank(
            Bank.empty(batch, self.capacity, encoder.embedding_size, device),
            torch.zeros(batch, self.capacity, sum(encoder.unit_counts), dtype=encoder.stored_as, device=device),
            torch.zeros(batch, self.capacity, sum(encoder.switch_counts), dtype=torch.int32, device=device),
        )

    def write(self, bank: TraceBank, percept: Percept) -> Tensor:
        """Returns the slot [batch] that it took."""
        slots = bank.catalogue.write(percept.embedding, self.eviction)
        bank.put(torch.arange(len(slots), device=slots.device), slots, percept.trace)
        if self.mechanisms.consolidate_after:
            rows, due = (bank.catalogue.ages == self.mechanisms.consolidate_after + 1).nonzero(as_tuple=True)
            if len(rows):
                bank.put(rows, due, consolidated(self.mechanisms.consolidation, self.shared[0], bank.fetch(rows, due)))
        return slots

    def write_back(self, bank: TraceBank, reconstruction: Reconstruction) -> None:
        rows, percept = reconstruction
        bank.put(rows, bank.catalogue.write_back(rows, percept.embedding, self.eviction), percept.trace)

    def read(
        self,
        bank: TraceBank,
        rows: Tensor,
        context: Tensor,
        present: Tensor,
        request: Tensor,
        seen: Callable[[], Trace],
        known: Recalled | None = None,
    ) -> ReconstructiveRead:
        """Recall from each of `bank`'s `rows`. The rest have only those rows; `seen` gives the present trace."""
        encoder, keys = self.shared
        cue = seen().units if keys.takes_cue else None
        query = Query(
            self.addressing,
            context,
            present,
            bank.catalogue.select(rows),
            key=lambda: keys(keys.aim(request, encoder, seen(), cue)),
            units=lambda: bank.units[rows].float(),
        )
        # The best weights are not renormalised, so that gradient also reaches the slots that were passed over.
        weights = self.selection.weigh(query)
        if self.salience:
            weights = self.salience(weights, bank.details(encoder, rows))
        shares, slots = weights.detach().topk(self.recalled, 1)
        ages = query.catalogue.ages.gather(1, slots) * (shares > NEGLIGIBLE * shares[:, :1])
        if known:  # no two traces are as old as each other, unless they are written back
            ages, slots = known.ages, (query.catalogue.ages.unsqueeze(1) == known.ages.unsqueeze(2)).byte().argmax(2)
        reader, rank = decoded = chosen(ages)
        gains = present.new_zeros(*ages.shape, keys.gain_size)
        features, code = (
            present.new_zeros(len(rows), self.read_size),
            F.pad(request, (0, keys.code_size - keys.request_size)),
        )
        if not len(reader):
            return ReconstructiveRead(features, weights.unsqueeze(1), code, Recalled(ages, gains))

        requests, traces = request[reader], bank.fetch(rows[reader], slots[decoded])
        if self.mechanisms.imagines:
            requests = requests + self.part_requests(context).unflatten(1, (self.recalled, -1))[decoded]
        cue, gain = None if cue is None else cue[reader], known.gains[decoded] if known else None
        recall = keys.recall(encoder, traces, requests, cue, gain)
        gains[decoded] = recall.gain.detach()
        weights = self.selection.reweigh(
            query, weights, (reader, slots[decoded]), recall.features[:, : present.shape[1]]
        )
        shares, weights = weights.gather(1, slots) * ages.sign(), weights.unsqueeze(1)
        is_best = rank == shares.argmax(1)[reader]
        code = code.index_fill(0, reader, 0).index_add(0, reader, recall.code * is_best.unsqueeze(1))
        bank.catalogue.mark_read(rows, weights)

        parts = [features[:, : keys.recall_size].index_add(0, reader, shares[decoded].unsqueeze(1) * recall.features)]
        if self.mechanisms.imagines:
            parts.append(self._imagine(traces, shares[decoded].unsqueeze(1) * keys(recall.code), decoded, len(rows)))
        reconstruction = None
        if self.mechanisms.checks_fidelity or self.mechanisms.writes_back:
            best, key = Trace(*(part[is_best] for part in traces)), keys(recall.code[is_best].detach())
            again = encoder.relive(best, key)
            if self.mechanisms.checks_fidelity:
                scores = fidelity(encoder, best.units, again.trace.units, key)
                parts.append(features[:, :1].index_copy(0, reader[is_best], scores.unsqueeze(1)))
            if self.mechanisms.writes_back:
                parts.append(bank.catalogue.share_recalled(rows, weights))
                reconstruction = Reconstruction(rows[reader[is_best]], again)
        return ReconstructiveRead(torch.cat(parts, 1), weights, code, Recalled(ages, gains), reconstruction)

    def _imagine(self, traces: Trace, keys: Tensor, decoded: tuple[Tensor, ...], rows: int) -> Tensor:
        """The embedding [row, feature] of each row's parts, composed. `decoded` holds each part's row and rank."""

        def by_row(parts: Tensor) -> Tensor:
            return parts.new_zeros(rows, self.recalled, parts.shape[1]).index_put(decoded, parts)

        encoder = self.shared[0]
        trace, key = compose(encoder, Trace(*map(by_row, traces)), by_row(keys))
        return encoder.recall(trace, key) * key.any(1, keepdim=True)
