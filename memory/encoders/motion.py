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
        maps = torch.stack([now, before]).split([math.prod(shape) for shape in self.map_shapes], 2)
        features = []
        for mixer, pair in zip(self.mixers, maps, strict=True):
            by_place = pair.unflatten(2, (mixer.shape[3], -1)).mT.flatten(1, 2)  # [2, batch × place, channel]
            mixed = (by_place @ mixer[:, 0].mT).unflatten(1, (len(now), -1))
            features.append((mixed[0] * mixed[1]).sum(1) / math.sqrt(mixed.shape[2]))
        return torch.cat(features, 1)
