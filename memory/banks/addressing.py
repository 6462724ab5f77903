"""How a read chooses among a bank's slots (§2.2.2). Both banks use it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.encoders.layers import CODE_LENGTH, high_gain_linear

# Adam moves every parameter at about the same pace. The age scores and the strength have far to go, so
# they are stored scaled down.
AGE_GAIN = 10.0
STRENGTH_GAIN = 3.0
QUERY_WIDTH = 64
UNREADABLE = -1e30


class Prior(NamedTuple):
    """How a read head weights the slots before it has learned anything."""

    strength: float  # of the match with the key
    recency: float  # weight ∝ age^-recency
    cues: tuple[float, float] = (1, 0)  # how far the key seeks the present in a transition's end, and in its start


BY_CONTENT = Prior(strength=7, recency=0)


def cosine_similarity(keys: Tensor, memories: Tensor, shortest: float = 1e-4) -> Tensor:
    """c_i = k·m_i / |k||m_i|, or 0 for a zero vector. A memory counts as at least `shortest` long.

    keys [batch, head, feature], memories [batch, slot, feature] → [batch, head, slot]
    """
    dots = F.normalize(keys, dim=2, eps=1e-4) @ memories.mT
    return dots / torch.linalg.vector_norm(memories, dim=2).clamp(min=shortest).unsqueeze(1)


def entropy(weights: Tensor) -> Tensor:
    """[..., slot] → [...], in nats."""
    return torch.special.entr(weights).sum(-1)


class Addressing(nn.Module):
    """For each head, w = softmax(strength × cos(key, m_i) + score[age_i]), where key = present + offset.

    The controller sets the offset, and adds to the learned scores of the first `steered_ages`. Both start at 0, so an
    untrained read finds what resembles the present. Ages beyond a bank's capacity share one score.
    """

    def __init__(
        self, context_size: int, key_size: int, capacity: int, priors: Sequence[Prior], steered_ages: int | None = None
    ) -> None:
        super().__init__()
        log_ages = torch.arange(capacity + 2).clamp(min=1).log()
        self.key_size = key_size
        self.query_sizes = [len(priors) * key_size, len(priors) * len(log_ages[:steered_ages])]
        steering = nn.Linear(QUERY_WIDTH, sum(self.query_sizes))
        nn.init.zeros_(steering.weight)
        nn.init.zeros_(steering.bias)
        self.query = nn.Sequential(high_gain_linear(context_size, QUERY_WIDTH), nn.ReLU(), steering)
        strength, recency = torch.tensor([prior[:2] for prior in priors], dtype=torch.float32).T
        self.log_strength = nn.Parameter(strength.log().unsqueeze(1) / STRENGTH_GAIN)  # [head, 1]
        self.age_scores = nn.Parameter(-log_ages.outer(recency) / AGE_GAIN)  # [age, head]

    @property
    def strength(self) -> Tensor:
        return (STRENGTH_GAIN * self.log_strength).clamp(max=10).exp()

    def forward(self, context: Tensor, present: Tensor, memories: Tensor, ages: Tensor) -> Tensor:
        """Weights [row, head, slot], for rows that each have memories of their own.

        context [row, context], present [row, feature], memories [row, slot, feature], ages [row, slot]
        """
        offsets, timing = self.steer(context)
        return self.weigh(self.by_content(self.keys(present, offsets).unsqueeze(1), memories).squeeze(1), timing, ages)

    def steer(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """The keys' offsets [row, head, feature], and what is added to the scores of ages [row, head, age]."""
        heads = len(self.log_strength)
        offsets, timing = (part.unflatten(1, (heads, -1)) for part in self.query(context).split(self.query_sizes, 1))
        return offsets, timing

    def keys(self, present: Tensor, offsets: Tensor) -> Tensor:
        return present.unsqueeze(1) + offsets

    def by_content(self, keys: Tensor, memories: Tensor) -> Tensor:
        """keys [batch, read, head, feature], memories [batch, slot, feature] → scores [batch, read, head, slot]"""
        cosines = cosine_similarity(keys.flatten(1, 2), memories[..., : self.key_size])
        return self.strength * cosines.unflatten(1, keys.shape[1:3])

    def by_age(self, timing: Tensor, capacity: int) -> Tensor:
        """Scores [..., head, age] for the ages from 0, a free slot, to `capacity` + 1."""
        scores = F.pad(AGE_GAIN * self.age_scores[1 : capacity + 2].T, (1, 0), value=UNREADABLE)
        if scores.shape[1] < capacity + 2:  # the bank is larger than any in training could be
            scores = F.pad(scores, (0, capacity + 2 - scores.shape[1]), "replicate")
        return scores + F.pad(timing, (0, scores.shape[1] - timing.shape[-1]))

    def weigh(self, by_content: Tensor, timing: Tensor, ages: Tensor) -> Tensor:
        """Weights [row, head, slot] that sum to 1 over the occupied slots, and are all 0 if there are none."""
        table, ages = self.by_age(timing, len(self.age_scores) - 2), ages.unsqueeze(1)
        by_age = table.gather(2, ages.clamp(max=table.shape[2] - 1).expand_as(by_content))
        return (by_content + by_age).softmax(2) * (ages > 0)


class TransitionAddressing(Addressing):
    """Matches whole transitions by a dot product, so a key can ask about one part and ignore the rest.

    Seeking the present in a transition's end asks "what led to this?", and in its start, "what followed this?".
    """

    def __init__(
        self,
        context_size: int,
        embedding_size: int,
        key_size: int,
        capacity: int,
        priors: Sequence[Prior],
        steered_ages: int,
    ) -> None:
        super().__init__(context_size, key_size, capacity, priors, steered_ages)
        cues = torch.tensor([prior.cues for prior in priors], dtype=torch.float32)
        self.cues = nn.Parameter(cues.unsqueeze(2).repeat(1, 1, embedding_size) / STRENGTH_GAIN)  # [head, 2, feature]

    def keys(self, present: Tensor, offsets: Tensor, heads: slice = slice(None)) -> Tensor:
        """Those of `heads`, from `present` [row, 2 or 1, feature] and the `offsets` of all heads."""
        cued = (STRENGTH_GAIN / CODE_LENGTH**2 * self.cues[heads] * present[:, None]).flatten(2)
        return self.strength[heads] * F.pad(cued, (0, self.key_size - cued.shape[2])).add(
            offsets[:, heads], alpha=1 / CODE_LENGTH**2
        )

    def by_content(self, keys: Tensor, memories: Tensor) -> Tensor:
        return (keys.flatten(1, 2) @ memories[..., : self.key_size].mT).unflatten(1, keys.shape[1:3])
