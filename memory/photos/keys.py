"""Unit keys that a person can name: a rectangle, or the places where a unit fired."""

import math
from collections.abc import Container, Sequence
from numbers import Real

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.errors import InputError
from reconmem.memory.encoders.stages import Shape

Region = Sequence[float]  # left, top, right, bottom


def rectangle(region: Region | None, size: int) -> Tensor:
    """[row, column], 1 in `region` and 0 outside it."""
    region = (0, 0, 1, 1) if region is None else region
    is_numbers = len(region) == 4 and all(isinstance(edge, Real) for edge in region)
    if not (is_numbers and 0 <= region[0] < region[2] <= 1 and 0 <= region[1] < region[3] <= 1):
        raise InputError(f"a region is left, top, right and bottom, in that order and from 0 to 1, not {region!r}")
    left, top, right, bottom = (round(edge * size, 6) for edge in region)
    mask = torch.zeros(size, size)
    mask[math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = 1
    return mask


def hot_spots(fired: Tensor) -> Tensor:
    """[row, column], 1 where a unit fired at least half its peak, fading below that. A class score has no places."""
    if fired.dim() < 2:
        return torch.ones_like(fired).view(1, 1)
    return (2 * fired / fired.max().clamp(min=1e-12)).clamp(0, 1)


def spread(shapes: Sequence[Shape], layers: Container[int], mask: Tensor) -> Tensor:
    """The key [1, unit] that lays `mask` [row, column] over every channel of `layers`."""
    parts = []
    for index, (channels, *size) in enumerate(shapes):
        places = _resized(mask[None, None], size) if size else mask.max()
        parts.append((places * (index in layers)).flatten().repeat(channels))
    return torch.cat(parts).unsqueeze(0)


def attention(key: Tensor, size: int) -> Tensor:
    """Where one layer's `key` [batch, channel, ...] falls on the picture: [batch, 1, row, column], with a peak of 1."""
    places = key.amax(1, keepdim=True)
    places = _resized(places if key.dim() > 2 else places[..., None, None], [size, size])
    return places / places.amax((2, 3), keepdim=True).clamp(min=1e-12)


def _resized(maps: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(maps, size, mode="area" if size[0] <= maps.shape[2] else "bilinear")
