"""How a read chooses among a bank's slots (§2.2.2). Both banks use it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.encoders.layers import lively_linear

# Adam moves every parameter at about the same pace. The age scores and the strength have far to go, so
# they are stored scaled down.
AGE_GAIN = 10.0
STRENGTH_GAIN = 3.0
QUERY_WIDTH = 64


class Prior(NamedTuple):
    """How a read head weights the slots before it has learned anything."""

    strength: float  # of the match with the present embedding
    recency: float  # weight ∝ age^-recency


BY_CONTENT = Prior(strength=7, recency=0)
BY_AGE = Prior(strength=0.5, recency=1)


def cosine_similarity(keys: Tensor, memories: Tensor, shortest: float = 1e-4) -> Tensor:
    """c_i = k·m_i / |k||m_i|, or 0 for a zero vector. A memory counts as at least `shortest` long.

    keys [batch, head, feature], memories [batch, slot, feature] → [batch, head, slot]
    """
    dots = F.normalize(keys, dim=2, eps=1e-4) @ memories.mT
    return dots / torch.linalg.vector_norm(memories, dim=2).clamp(min=shortest).unsqueeze(1)


def masked_softmax(logits: Tensor, occupied: Tensor) -> Tensor:
    """Weights [..., slot] that sum to 1 over the occupied slots, and are all 0 if there are none."""
    return logits.masked_fill(~occupied, -1e30).softmax(-1) * occupied


def entropy(weights: Tensor) -> Tensor:
    """[..., slot] → [...], in nats."""
    return torch.special.entr(weights).sum(-1)


class ContentAgeAddressing(nn.Module):
    """For each head, w = softmax(strength × cos(key, m_i) + score[age_i]), where key = present embedding + offset.

    The controller sets the offset and adds to the learned scores. Both start at 0, so an untrained read finds what
    resembles the present. The strength is a learned constant. Ages beyond `capacity` share the last score.
    """

    def __init__(self, context_size: int, embedding_size: int, capacity: int, priors: Sequence[Prior]) -> None:
        super().__init__()
        log_ages = torch.arange(capacity + 2).clamp(min=1).log()
        self.query_sizes = [len(priors) * embedding_size, len(priors) * len(log_ages)]
        steering = nn.Linear(QUERY_WIDTH, sum(self.query_sizes))
        nn.init.zeros_(steering.weight)
        nn.init.zeros_(steering.bias)
        self.query = nn.Sequential(lively_linear(context_size, QUERY_WIDTH), nn.ReLU(), steering)
        strength, recency = torch.tensor(priors, dtype=torch.float32).T
        self.log_strength = nn.Parameter(strength.log().unsqueeze(1) / STRENGTH_GAIN)  # [head, 1]
        self.age_scores = nn.Parameter(-log_ages.outer(recency) / AGE_GAIN)  # [age, head]

    def forward(
        self, context: Tensor, present: Tensor, embeddings: Tensor, ages: Tensor, bonus: Tensor | None = None
    ) -> Tensor:
        """Weights [batch, head, slot]. A `bonus` [batch, head, age] adds to the scores.

        context [batch, context], present [batch, feature], embeddings [batch, slot, feature], ages [batch, slot]
        """
        offsets, timing = self.steer(context)
        timing = timing if bonus is None else timing + bonus
        return self.weigh(cosine_similarity(present.unsqueeze(1) + offsets, embeddings), timing, ages)

    def steer(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """The key's offsets [batch, head, feature], and what is added to the scores [batch, head, age]."""
        heads = len(self.log_strength)
        offsets, timing = (part.unflatten(1, (heads, -1)) for part in self.query(context).split(self.query_sizes, 1))
        return offsets, timing

    def weigh(self, cosines: Tensor, timing: Tensor, ages: Tensor) -> Tensor:
        scores = AGE_GAIN * self.age_scores.T + timing  # [batch, head, age]
        by_age = scores.gather(2, ages.clamp(max=scores.shape[2] - 1).unsqueeze(1).expand_as(cosines))
        by_content = (STRENGTH_GAIN * self.log_strength).clamp(max=10).exp() * cosines
        return masked_softmax(by_content + by_age, (ages > 0).unsqueeze(1))
