"""A working memory of transitions: what was seen, what was seen before, the action between and its reward."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.memory.banks.addressing import Prior, TransitionAddressing
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.cursor import CURSORS, Cursors
from reconmem.memory.banks.readers import Readers
from reconmem.memory.banks.tally import Tally
from reconmem.memory.banks.working import Survey, WorkingMemory, WorkingRead
from reconmem.memory.encoders.layers import CODE_LENGTH
from reconmem.memory.encoders.transitions import FADING, Transition, TransitionEncoder

FEWEST_SLOTS, MOST_SLOTS = 8, 320  # of a bank that sizes itself,
MOST_VALUES = 2**19  # and its size for one episode: 2 MiB
DIRECT, LINKED = slice(-1), slice(-1, None)  # among the heads that search
STEERED_AGES = 34
STRENGTH = 0.7  # of a dot product, for each unit of a cosine's
TALLY_LENGTH = 9.0  # as long as three codes


class TransitionMemory(WorkingMemory):
    """Three heads search. At first they ask what led to the present, what followed it, and what is recent.

    A fourth searches for what was new in the first one's result, so that one memory can lead to another. Two more read
    at the `Cursors`, and the `Tally` counts.
    """

    addressing: TransitionAddressing
    focused_heads = CURSORS

    def __init__(
        self,
        context_size: int,
        encoder: TransitionEncoder,
        extra_size: int,
        capacity: int | None,
        resemblance: float,
        eviction: str,
        holds_recalls: bool,
    ) -> None:
        size, features = encoder.transition_size + extra_size, encoder.embedding_size
        most = capacity or min(max(MOST_VALUES // size, FEWEST_SLOTS), MOST_SLOTS)
        strength = STRENGTH * resemblance
        priors = [Prior(strength, 0), Prior(strength, 0, cues=(0, 1)), Prior(3, 0.5, cues=(0, 0)), Prior(strength, 0)]
        addressing = TransitionAddressing(context_size, features, encoder.transition_size, most, priors, STEERED_AGES)
        super().__init__(addressing, size, capacity or FEWEST_SLOTS, eviction)
        self.shared = (encoder,)  # in a tuple, so that its owner alone registers it
        self.cursors, self.tally = Cursors(context_size), Tally(features, encoder.action_size)
        heads, self.holds_recalls = len(priors) + CURSORS, holds_recalls
        self.tally_size, self.facts_by_action = self.tally.size, Tally.facts_by_action + heads
        self.facts_by_action += (1 + heads) * len(encoder.aligned) + len(encoder.counted)
        self.read_size = heads * (size + holds_recalls) + features + len(priors) - 1 + self.tally.size

    def likeness(self, new: Tensor, memories: Tensor) -> Tensor:
        """The cosine of what was seen, whatever led to it, with one more feature of 1, so that two blanks are alike."""
        new, seen = (each[..., : self.shared[0].embedding_size] for each in (new, memories))
        new_length, lengths = (torch.linalg.vector_norm(each, dim=2).square() + 1 for each in (new, seen))
        return (new @ seen.mT + 1) * (new_length * lengths).rsqrt().unsqueeze(1)

    def encode(self, step: Transition) -> Tensor:
        return self.shared[0].code(step)

    def encode_recalled(self, embedding: Tensor) -> Tensor:
        (encoder,) = self.shared
        return F.pad(CODE_LENGTH * encoder.gain * embedding, (0, encoder.transition_size - encoder.embedding_size))

    def survey(
        self, bank: Bank, present: Tensor, context: Tensor, change: Tensor, starts: Tensor, focus: Tensor
    ) -> Survey:
        surprise, oldest = change.square().mean(1).view_as(starts), bank.ages.amax(1).view_as(starts)
        focus = self.cursors(context.unflatten(0, starts.shape), surprise, starts, oldest, focus).flatten(0, 1)
        now, recent = present[:, : 2 * change.shape[1]].chunk(2, 1)
        cue = torch.stack([now, now + FADING * recent], 1)  # the second is how the next transition will start
        return Survey(cue, focus, *self.tally(bank, present, self.shared[0]))

    def read(self, bank: Bank, readers: Readers, context: Tensor, survey: Survey) -> WorkingRead:
        (encoder,), rows = self.shared, readers.rows
        features, cue = encoder.embedding_size, survey.cue.index_select(0, rows)
        offsets, timing = self.addressing.steer(context)
        opened, by_age = self._open(bank, readers, timing)
        direct_ages, linked_ages = by_age.split([by_age.shape[2] - 1, 1], 2)

        # Over the gain, a match counts for as much as in a transformer, whose scores are divided by √features.
        found = opened.search(self.addressing.keys(cue / encoder.gain, offsets, DIRECT), direct_ages)
        direct = opened.means(found)
        news = direct[:, 0, :features] - cue[:, 0]
        link = CODE_LENGTH * F.normalize(news, eps=0.1).unsqueeze(1)
        linked = opened.search(self.addressing.keys(link / encoder.gain, offsets, LINKED), linked_ages)
        focus = F.pad(readers.among(survey.focus)[..., 1:], (1, 0))  # in a bank, age 0 is a free slot
        weights = [found, torch.cat([linked, focus.gather(3, opened.ages.expand(-1, -1, CURSORS, -1))], 2)]
        means = torch.cat([direct, opened.means(weights[1])], 1)

        sureness = readers.unpack(found.detach().amax(3).log() * opened.has_any[..., 0])
        marks = [bank.share_recalled(rows, readers.unpack(each)) for each in weights if self.holds_recalls]
        tally = survey.tally.index_select(0, rows) * (TALLY_LENGTH * self.tally_size**-0.5)
        votes = means[..., 2 * features : 2 * features + encoder.action_size] / CODE_LENGTH
        recalled = encoder.by_action(means).flatten(1, 2) / (CODE_LENGTH * encoder.gain)
        counted, seen = survey.facts.index_select(0, rows).tensor_split([Tally.facts_by_action], 1)
        return WorkingRead(
            torch.cat([means.flatten(1), news.abs(), sureness, *marks, tally], 1),
            torch.cat([counted, votes, seen, recalled], 1),
            weights,
            survey,
        )
