"""Tell pictures and grids from tables, by their space alone.

Convolutions treat every place alike, with one scale for a whole channel. That ruins a table whose columns have units
of their own, while dense layers only learn a picture more slowly. So an array in doubt is a table.
"""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reconmem.agents.networks.actions import categories
from reconmem.agents.settings.network import Channels

SHORTEST_SIDE = 5
SHORTEST_FLOAT_SIDE = 16  # of one channel; anything narrower is more likely a stack of scaled vectors
SHORTEST_UNSCALED_SIDE = 40  # of values outside the range of pixels
Layout = Literal["first", "last"] | None  # where the channels are, if the array has rows and columns


def layout_of(space: spaces.Space[Any], axis: Channels, by_shape: bool = False) -> Layout:
    """`by_shape` ignores the bounds, as agents of checkpoint formats 1 to 4 do."""
    shape = tuple(space.shape or ())
    is_grid = isinstance(space, spaces.MultiDiscrete)
    if len(shape) not in (2, 3, 4):
        return None
    if is_grid:  # [row, column, code], or frames of a square grid
        first = len(shape) == 3 and shape[0] != shape[1] == shape[2] >= SHORTEST_SIDE
    else:
        first = axis == "first" or (axis == "auto" and channels_come_first(shape[-3:]))
    if by_shape:
        return _by_shape(shape, first, is_grid)
    first |= len(shape) == 2
    is_declared = len(shape) == 3 and axis != "auto" and not is_grid
    return ("first" if first else "last") if is_declared or _has_places(space, first) else None


def as_planes(values: NDArray[Any], channels_first: bool) -> NDArray[Any]:
    """[batch, ...] → [batch, channel, row, column], with the channels of every frame of a stack."""
    values = values if channels_first else np.moveaxis(values, -1, -3)
    return values.reshape(len(values), -1, *values.shape[-2:])


def channels_come_first(shape: tuple[int, ...]) -> bool:
    """Two equal neighbouring axes are the rows and columns. Failing that, the shorter end is the channels.

    A tie, as in (3, 3, 3), goes to channels last, which is Gymnasium's custom.
    """
    first, middle, last = (1, *shape)[-3:]
    return first != middle and (middle == last or first < last)


def _has_places(space: spaces.Space[Any], channels_first: bool) -> bool:
    bounds = np.stack((space.low, space.high) if isinstance(space, spaces.Box) else categories(space))
    planes, axes = as_planes(bounds, channels_first), bounds.ndim - 1
    side, is_square = min(planes.shape[2:]), planes.shape[2] == planes.shape[3]
    if (planes != planes[..., :1, :1]).any() or (axes != 3 and side < SHORTEST_SIDE):
        return False
    if not isinstance(space, spaces.Box):
        return True
    if not (bounds.min() >= -128 and bounds.max() <= 255):
        return side >= SHORTEST_UNSCALED_SIDE or (axes > 2 and is_square and planes.shape[1] > 1)
    return axes > 2 or bounds.dtype.kind != "f" or side >= SHORTEST_FLOAT_SIDE


def _by_shape(shape: tuple[int, ...], first: bool, is_grid: bool) -> Layout:
    if len(shape) == 2:
        return "first" if is_grid or min(shape) >= SHORTEST_SIDE else None
    if len(shape) == 3:
        return "first" if first and not is_grid else "last"
    return "last" if not is_grid and min(shape[1:3]) >= SHORTEST_SIDE else None
