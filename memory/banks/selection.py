"""Which stored traces a reconstructive read decodes, and how much each one counts (§2.2.3)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from reconmem.memory.banks.addressing import Addressing, cosine_similarity
from reconmem.memory.banks.bank import Bank


class Query(NamedTuple):
    """Each tensor has only the rows that read."""

    addressing: Addressing
    context: Tensor  # [row, context]
    present: Tensor  # [row, feature], the embedding of what is seen now
    catalogue: Bank
    key: Callable[[], Tensor]  # [row, unit], before it is aimed at any stored trace
    units: Callable[[], Tensor]  # [row, slot, unit]; a function, since it is costly


class Selection:
    """By a content key and age, as a working read is. The best few are decoded."""

    def weigh(self, query: Query) -> Tensor:
        """[row, slot]"""
        return query.addressing(query.context, query.present, query.catalogue.embeddings, self.ages(query)).squeeze(1)

    def ages(self, query: Query) -> Tensor:
        """[row, slot], with 0 for a memory that may not be chosen."""
        return query.catalogue.ages

    def reweigh(self, query: Query, weights: Tensor, decoded: tuple[Tensor, Tensor], recalled: Tensor) -> Tensor:
        """The final weights, once the traces at `decoded` (rows, slots) came back as `recalled` [trace, feature]."""
        return weights


class ByActivation(Selection):
    """Prefers the traces in which the key's units fired more than they did in the bank's other traces."""

    def weigh(self, query: Query) -> Tensor:
        occupied = (query.catalogue.ages > 0).unsqueeze(2)
        units = query.units() * occupied
        units = (units - units.sum(1, keepdim=True) / occupied.sum(1, keepdim=True).clamp(min=1)) * occupied
        key = query.key()
        cosines = cosine_similarity((key - key.mean(1, keepdim=True)).unsqueeze(1), units)
        _, timing = query.addressing.steer(query.context)
        return query.addressing.weigh(query.addressing.strength * cosines, timing, query.catalogue.ages).squeeze(1)


class ByRecency(Selection):
    """Decodes the newest traces, and only then lets a content key judge what came back."""

    def weigh(self, query: Query) -> Tensor:
        ages = query.catalogue.ages
        return torch.where(ages > 0, 2 - ages / (1 + ages.amax(1, keepdim=True)), 0)  # none is negligible

    def reweigh(self, query: Query, weights: Tensor, decoded: tuple[Tensor, Tensor], recalled: Tensor) -> Tensor:
        embeddings = torch.zeros_like(query.catalogue.embeddings).index_put(decoded, recalled)
        ages = torch.zeros_like(query.catalogue.ages).index_put(decoded, query.catalogue.ages[decoded])
        return query.addressing(query.context, query.present, embeddings, ages).squeeze(1)


class Iterative(Selection):
    """One memory a tick: the best that this step has not yet read. The head decides whether to go on."""

    def ages(self, query: Query) -> Tensor:
        return query.catalogue.ages * (query.catalogue.idle > 0)


SELECTIONS: dict[str, type[Selection]] = {
    "content": Selection,
    "activation": ByActivation,
    "recency": ByRecency,
    "iterative": Iterative,
}
