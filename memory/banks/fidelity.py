"""Check a reconstruction against the trace that it came from (§5)."""

import torch
from torch import Tensor

from reconmem.memory.encoders.encoder import Encoder


def fidelity(encoder: Encoder, stored: Tensor, reencoded: Tensor, key: Tensor) -> Tensor:
    """From −1 to 1 [batch]: the correlation of two traces' units [batch, unit], weighted by `key`.

    It is the mean over the layers that the key opens.
    """
    correlations, opened = [], []
    for *pair, weights in zip(*(each.split(encoder.unit_counts, 1) for each in (stored, reencoded, key)), strict=True):
        opened.append(weights.any(1))
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-20)
        one, other = ((units - (weights * units).sum(1, keepdim=True)) * weights.sqrt() for units in pair)
        correlations.append(torch.cosine_similarity(one, other, eps=1e-12))
    return torch.stack(correlations).sum(0) / torch.stack(opened).sum(0).clamp(min=1)
