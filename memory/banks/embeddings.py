"""A working memory of embeddings alone, matched by cosine, which is what checkpoint formats 1 to 4 hold weights for."""

import torch
from torch import Tensor

from reconmem.memory.banks.addressing import BY_CONTENT, Addressing, Prior
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.contiguity import Contiguity, aged, focused
from reconmem.memory.banks.readers import Readers
from reconmem.memory.banks.working import Survey, WorkingMemory, WorkingRead
from reconmem.memory.encoders.transitions import Transition

PRIORS = (BY_CONTENT, Prior(strength=0.5, recency=1))


class EmbeddingMemory(WorkingMemory):
    """With `follows`, a read moves its own focus, so it reads one step at a time."""

    def __init__(
        self,
        context_size: int,
        embedding_size: int,
        extra_size: int,
        capacity: int,
        eviction: str,
        holds_recalls: bool,
        follows: bool,
        tallies: bool,
    ) -> None:
        size, heads = embedding_size + extra_size, len(PRIORS)
        super().__init__(Addressing(context_size, embedding_size, capacity, PRIORS), size, capacity, eviction)
        self.contiguity = Contiguity(context_size, heads) if follows else None
        self.focused_heads, self.holds_recalls, self.tallies = heads * follows, holds_recalls, tallies
        self.read_size = heads * (size + holds_recalls) + embedding_size + (heads * size + 1) * tallies

    def encode(self, step: Transition) -> Tensor:
        return step.embedding

    def encode_recalled(self, embedding: Tensor) -> Tensor:
        return embedding

    def survey(
        self, bank: Bank, present: Tensor, context: Tensor, change: Tensor, starts: Tensor, focus: Tensor
    ) -> Survey:
        return Survey(present[:, : change.shape[1]], aged(focus), present[:, :0], present[:, :0, None])

    def read(self, bank: Bank, readers: Readers, context: Tensor, survey: Survey) -> WorkingRead:
        rows = readers.rows
        cue, ages = survey.cue[rows], bank.ages[rows]
        offsets, timing = self.addressing.steer(context)
        bonus = self.contiguity(context, survey.focus[rows], ages) if self.contiguity else 0
        opened, by_age = self._open(bank, readers, timing + bonus)
        weights = opened.search(self.addressing.keys(cue, offsets), by_age)
        means, by_row = opened.means(weights), readers.unpack(weights * opened.has_any)
        parts = [means.flatten(1), (means[:, 0, : cue.shape[1]] - cue).abs()]
        if self.holds_recalls:
            parts.append(bank.share_recalled(rows, by_row))
        if self.tallies:  # times the number of memories, an even read is their sum
            count = (ages > 0).sum(1, keepdim=True)
            parts += [2 * count * parts[0] / self.slots**0.5, 4 * count / self.slots - 2]
        if self.contiguity:
            survey = survey._replace(focus=focused(survey.focus, rows, by_row, ages))
        return WorkingRead(torch.cat(parts, 1), survey.facts[rows], [weights], survey)
