"""Choose the few memories from which the rest are best recalled (§3)."""

import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDS = 5


def representatives(embeddings: Tensor, count: int) -> list[int]:
    """Up to `count` rows of `embeddings` [memory, feature], in their order, such that every row is like one of them.

    Each is first the row that those so far recall worst, so a brief scene counts as much as a long one. Each then moves
    to the middle of the rows that it stands for.
    """
    points = F.normalize(embeddings)
    chosen = [int((points @ points.mean(0)).argmax())]
    likeness = points @ points[chosen[0]]
    while len(chosen) < count and likeness.min() < 1 - 1e-5:
        chosen.append(int(likeness.argmin()))
        likeness = likeness.maximum(points @ points[chosen[-1]])
    for _ in range(ROUNDS):
        groups = (points @ points[chosen].T).argmax(1)
        middles = points.new_zeros(len(chosen), points.shape[1]).index_add_(0, groups, points)
        members = groups.unsqueeze(1) == torch.arange(len(chosen))
        chosen = (points @ middles.T).where(members, -torch.inf).argmax(0).unique().tolist()
    return chosen
