"""Coloured shapes on a grid."""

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
COLOURS = np.array([(255, 64, 64), (64, 255, 64), (64, 128, 255), (255, 255, 64)], np.uint8)
_SPRITES = SHAPES[:, None, :, :, None] * COLOURS[None, :, None, None, :]  # [shape, colour, row, column, channel]


def draw(shapes: NDArray[np.int64], colours: NDArray[np.int64], shown: NDArray[np.bool_] | None = None) -> NDArray:
    """Draw grids [..., row, column] of objects as pictures [..., height, width, channel]."""
    cells = _SPRITES[shapes, colours]
    if shown is not None:
        cells = cells * shown[..., None, None, None]
    *batch, rows, columns = shapes.shape
    return cells.swapaxes(-3, -4).reshape(*batch, rows * CELL, columns * CELL, 3)


def shape_at(picture: NDArray[np.uint8], row: int, column: int) -> int:
    """Which shape a picture shows in a cell."""
    lit = picture[row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL].any(-1)
    return int((lit == SHAPES).all((1, 2)).argmax())
