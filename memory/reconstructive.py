"""Reconstructive memory: whole traces, read through a unit key (§2.2.3)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.memory.addressing import BY_CONTENT, ContentAgeAddressing, Prior
from reconmem.memory.bank import Bank
from reconmem.memory.encoder import Encoder, Percept, Trace
from reconmem.memory.keys import FactorisedKey

NEGLIGIBLE = 0.1  # a trace with less than this share of the best one's weight is not worth decoding


class TraceBank(NamedTuple):
    catalogue: Bank  # the traces' embeddings and ages, which reads select by
    units: Tensor  # [batch, slot, unit]
    switches: Tensor  # [batch, slot, pooled unit]

    def write(self, percept: Percept) -> None:
        slots = self.catalogue.write(percept.embedding)
        rows = torch.arange(len(slots), device=slots.device)
        self.units[rows, slots] = percept.trace.units
        self.switches[rows, slots] = percept.trace.switches

    def fetch(self, rows: Tensor, slots: Tensor) -> Trace:
        flat = rows * self.units.shape[1] + slots
        return Trace(self.units.flatten(0, 1).index_select(0, flat), self.switches.flatten(0, 1).index_select(0, flat))


class ReconstructiveRead(NamedTuple):
    features: Tensor  # [row, recall_size]
    weights: Tensor  # [row, 1 head, slot]
    code: Tensor  # [row, code_size], of the key over the best trace


class ReconstructiveMemory(nn.Module):
    """A content key weights the slots. The `recalled` best are reconstructed, re-encoded and mixed by weight."""

    def __init__(
        self, context_size: int, embedding_size: int, capacity: int, recalled: int, by_content: Prior = BY_CONTENT
    ) -> None:
        super().__init__()
        self.capacity = capacity
        self.recalled = min(recalled, capacity)
        self.addressing = ContentAgeAddressing(context_size, embedding_size, capacity, [by_content])

    def empty(self, batch: int, encoder: Encoder) -> TraceBank:
        device = self.addressing.age_scores.device
        return TraceBank(
            Bank.empty(batch, self.capacity, encoder.embedding_size, device),
            torch.zeros(batch, self.capacity, sum(encoder.unit_counts), device=device),
            torch.zeros(batch, self.capacity, sum(encoder.switch_counts), dtype=torch.int32, device=device),
        )

    def read(
        self,
        bank: TraceBank,
        rows: Tensor,
        context: Tensor,
        present: Tensor,
        request: Tensor,
        keys: FactorisedKey,
        encoder: Encoder,
    ) -> ReconstructiveRead:
        """Recall from each of `bank`'s `rows`; `context`, `present` and `request` have only those rows."""
        weights = self.addressing(
            context, present, bank.catalogue.embeddings.index_select(0, rows), bank.catalogue.ages[rows]
        )
        # The best weights are not renormalised, so that gradient also reaches the slots that were passed over.
        best, slots = weights.squeeze(1).topk(self.recalled, 1)
        reader, rank = (best > NEGLIGIBLE * best[:, :1]).nonzero(as_tuple=True)
        mixed, code = present.new_zeros(len(rows), keys.recall_size), request[:, : keys.code_size]
        if len(reader):
            recall = keys.recall(encoder, bank.fetch(rows[reader], slots[reader, rank]), request[reader])
            mixed = mixed.index_add(0, reader, best[reader, rank].unsqueeze(1) * recall.features)
            code = code.index_copy(0, reader[rank == 0], recall.code[rank == 0])
        return ReconstructiveRead(mixed, weights, code)
