"""Features of how a picture changed since the last one, which no single frame's embedding holds."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

FEATURES = 64  # for each picture


class Motion(nn.Module):
    """Σ over places of (A·now) × (B·before): what now stands where what stood, wherever in the picture that is.

    A and B are random and fixed, as everything that is written to a bank must be.
    """

    def __init__(self, map_shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self.map_shapes = map_shapes
        self.size = FEATURES * len(map_shapes)
        self.mixers = nn.ParameterList(
            nn.Parameter(torch.randn(2, 1, FEATURES, shape[0]) / math.sqrt(shape[0]), requires_grad=False)
            for shape in map_shapes
        )

    def forward(self, now: Tensor, before: Tensor) -> Tensor:
        """Two layouts [batch, top unit] → [batch, size]"""
        sizes, features = [math.prod(shape) for shape in self.map_shapes], []
        for mixer, *pair in zip(self.mixers, now.split(sizes, 1), before.split(sizes, 1), strict=True):
            (first, second), (new, old) = mixer[:, 0], (each.unflatten(1, (mixer.shape[3], -1)) for each in pair)
            met = new @ old.mT  # [batch, channel, channel], summed over the places
            features.append((met @ second.T * first.T).sum(1) / math.sqrt(new.shape[2]))
        return torch.cat(features, 1)
