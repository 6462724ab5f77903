"""How a read chooses among a bank's slots (§2.2.2). Both banks use it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Adam moves every parameter at about the same pace. The age scores and the strength have far to go, so
# they are stored scaled down.
AGE_GAIN = 10.0
INITIAL_STRENGTH = 7.0
STRENGTH_GAIN = 3.0


def cosine_similarity(key: Tensor, memories: Tensor) -> Tensor:
    """c_i = k·m_i / |k||m_i|, or 0 for a zero vector. [batch, feature], [batch, slot, feature] → [batch, slot]"""
    dots = (F.normalize(key, dim=1, eps=1e-4).unsqueeze(1) @ memories.mT).squeeze(1)
    return dots / torch.linalg.vector_norm(memories, dim=2).clamp(min=1e-4)


def masked_softmax(logits: Tensor, occupied: Tensor) -> Tensor:
    """Weights [batch, slot] that sum to 1 over the occupied slots, and are all 0 if there are none."""
    return logits.masked_fill(~occupied, -1e30).softmax(1) * occupied


def entropy(weights: Tensor) -> Tensor:
    """[batch, slot] → [batch], in nats."""
    return torch.special.entr(weights).sum(1)


class ContentAgeAddressing(nn.Module):
    """w = softmax(strength × cos(key, m_i) + score[age_i]), where key = present embedding + offset.

    The controller sets the offset, which starts at 0, so an untrained read finds what resembles the present. The
    strength and the scores are learned constants. Ages beyond `capacity` share the last score.
    """

    def __init__(self, context_size: int, embedding_size: int, capacity: int) -> None:
        super().__init__()
        query = nn.Linear(64, embedding_size)
        nn.init.zeros_(query.weight)
        nn.init.zeros_(query.bias)
        self.query = nn.Sequential(nn.Linear(context_size, 64), nn.ReLU(), query)
        self.log_strength = nn.Parameter(torch.zeros(()))
        self.age_scores = nn.Parameter(torch.zeros(capacity + 1))

    def forward(self, context: Tensor, present: Tensor, embeddings: Tensor, ages: Tensor) -> Tensor:
        """context [batch, context], present [batch, feature], embeddings [batch, slot, feature], ages [batch, slot]"""
        key = present + self.query(context)
        content = INITIAL_STRENGTH * (STRENGTH_GAIN * self.log_strength).exp() * cosine_similarity(key, embeddings)
        age = AGE_GAIN * self.age_scores[ages.clamp(max=len(self.age_scores) - 1)]
        return masked_softmax(content + age, occupied=ages > 0)
