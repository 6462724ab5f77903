"""Coloured shapes on a grid."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CELL = 8  # pixels a side: a 6×6 glyph with a margin
SHAPE_NAMES = ("square", "frame", "plus", "cross", "triangle", "diamond", "bars", "corner")
_GLYPHS = """
###### ###### ..##.. #....# ..##.. ..##.. ###### ##....
###### #....# ..##.. .#..#. ..##.. .#..#. ###### ##....
###### #....# ###### ..##.. .####. #....# ...... ##....
###### #....# ###### ..##.. .####. #....# ...... ##....
###### #....# ..##.. .#..#. ###### .#..#. ###### ######
###### ###### ..##.. #....# ###### ..##.. ###### ######
"""
SHAPES = np.pad(
    np.array([[list(row) for row in line.split()] for line in _GLYPHS.strip().splitlines()]).swapaxes(0, 1) == "#",
    ((0, 0), (1, 1), (1, 1)),
)  # [shape, row, column]
COLOUR_NAMES = ("red", "green", "blue", "yellow", "magenta", "cyan", "orange", "white")
PEAK = 254
_QUARTERS = ((4, 1, 1), (1, 4, 1), (1, 2, 4), (4, 4, 1), (4, 1, 4), (1, 4, 4), (4, 2, 0), (4, 4, 4))
PALETTE = np.minimum(64 * np.array(_QUARTERS), PEAK).astype(np.uint8)
COLOURS = PALETTE[:4]  # those of a scene's objects
_SPRITES = SHAPES[:, None, :, :, None] * PALETTE[None, :, None, None, :]  # [shape, colour, row, column, channel]
_BLANK_THEN_SPRITES = np.pad(_SPRITES.reshape(-1, CELL, CELL, 3), ((1, 0), (0, 0), (0, 0), (0, 0)))


class Scenes(NamedTuple):
    """Grids of objects. Each is [..., row, column]."""

    shapes: NDArray[np.int64]
    colours: NDArray[np.int64]
    shown: NDArray[np.bool_]

    @classmethod
    def random(cls, size: tuple[int, ...], rng: np.random.Generator) -> Scenes:
        """An object in every cell."""
        return cls(rng.integers(len(SHAPES), size=size), rng.integers(len(COLOURS), size=size), np.ones(size, bool))

    @classmethod
    def read(cls, pictures: NDArray[np.uint8]) -> Scenes:
        """The inverse of `draw`. A cell that holds anything but a sprite is not shown."""
        *batch, height, width, _ = pictures.shape
        cells = pictures.reshape(*batch, height // CELL, CELL, width // CELL, CELL, 3).swapaxes(-3, -4)
        shapes = (cells.max(-1)[..., None, :, :].astype(bool) == SHAPES).all((-2, -1))
        colours = (cells.max((-3, -2))[..., None, :] == PALETTE).all(-1)
        return cls(shapes.argmax(-1), colours.argmax(-1), shapes.any(-1))


def draw(shapes: NDArray[np.int64], colours: NDArray[np.int64], shown: NDArray[np.bool_] | None = None) -> NDArray:
    """Draw grids [..., row, column] of objects as pictures [..., height, width, channel]."""
    which = 1 + shapes * len(PALETTE) + colours
    cells = _BLANK_THEN_SPRITES.take(which if shown is None else which * shown, 0)
    *batch, rows, columns = shapes.shape
    return cells.swapaxes(-3, -4).reshape(*batch, rows * CELL, columns * CELL, 3)


def labelled(count: int, grid: int, rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Pictures of up to 5 objects or so, and which [sample, shape, colour] occur anywhere in each."""
    shapes, colours, _ = Scenes.random((count, grid, grid), rng)
    shown = rng.random(shapes.shape) < rng.uniform(0.1, 0.6, (count, 1, 1)) * min(1, 9 / grid**2)
    present = np.zeros((count, len(SHAPES), len(COLOURS)), bool)
    present[shown.nonzero()[0], shapes[shown], colours[shown]] = True
    return draw(shapes, colours, shown), present
