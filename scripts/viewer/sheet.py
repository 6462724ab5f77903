"""The sheet of `reconmem recall`: originals, keys and reconstructions."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from reconmem.archive import atomic_write
from reconmem.errors import InputError
from reconmem.memory.photos.memory import Recollection
from reconmem.pictures import Pixels

SIGNATURE = "reconmem recall"
DELETED = "deleted from disk"
PANEL_INCHES = 2.3
LONGEST_NAME = 30


class Row(NamedTuple):
    name: str
    original: Pixels | None  # None if only the memory is left
    one_pass: Recollection
    refined: Recollection
    deleted: bool


def is_sheet(path: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == SIGNATURE
    return False


def check_replaceable(path: Path) -> None:
    """A sheet may replace an earlier one, but never a photograph."""
    if path.suffix.lower() != ".png":
        raise InputError(f"--out must name a .png file, not {path}")
    if path.exists() and not is_sheet(path):
        raise InputError(f"{path} exists and is not a sheet: choose another --out")


def write(path: Path, rows: Sequence[Row], query: Pixels | None = None) -> None:
    """The `query`, if the rows were found by one, stands above them."""
    from matplotlib.figure import Figure  # here, or every command would wait for it at start-up

    height = len(rows) + (query is not None)
    figure = Figure((4 * PANEL_INCHES, 1.1 * PANEL_INCHES * height), layout="constrained")
    grid = figure.subplots(height, 4, squeeze=False)
    if query is not None:
        for axes in grid[0]:
            axes.set_axis_off()
        grid[0, 0].imshow(query)
        grid[0, 0].set_title("query", fontsize=8)
    for panels, (name, original, one_pass, refined, deleted) in zip(grid[height - len(rows) :], rows, strict=True):
        original = np.full_like(refined.picture, 255) if original is None else original
        key = (original * (0.15 + 0.85 * refined.attention[..., None] / 255)).astype(np.uint8)
        titles = (
            name if len(name) <= LONGEST_NAME else "…" + name[-LONGEST_NAME:],
            "key",
            f"one pass, fidelity {one_pass.fidelity:.2f}",
            f"refined, fidelity {refined.fidelity:.2f}",
        )
        for axes, title, picture in zip(
            panels, titles, (original, key, one_pass.picture, refined.picture), strict=True
        ):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, fontsize=8, parse_math=False)
        if deleted:
            panels[0].text(0.5, 0.5, DELETED, ha="center", va="center", transform=panels[0].transAxes)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=100, metadata={"Software": SIGNATURE})
