"""`reconmem recall`"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from reconmem.memory.settings import FAITHFUL, REFINEMENTS, Consolidation, NetworkName


@dataclass(frozen=True)
class Arguments:
    """Store a folder of pictures, or a video's frames. Then recall some, and draw them on a sheet."""

    source: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="FOLDER")] = None
    """A folder, searched at any depth, or a video."""
    like: Path | None = None
    """Recall the pictures that are most like this one."""
    unit: Annotated[tuple[int, int] | None, tyro.conf.arg(metavar="LAYER CHANNEL")] = None
    """Recall the pictures that excited this unit most, and only the places where they did."""
    summary: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Recall the N pictures, or moments, from which the rest are best recalled."""
    layer: tuple[int, ...] = ()
    """Reconstruct from these layers alone, from 0 to 5. --like then compares in the highest of them."""
    region: Annotated[tuple[float, float, float, float] | None, tyro.conf.arg(metavar="LEFT TOP RIGHT BOTTOM")] = None
    """Reconstruct only this part of each square picture. Its edges run from 0 to 1."""
    top: int = 6
    """Pictures to recall. Unless another option chooses them, they are spread evenly over the folder."""
    refinements: int = REFINEMENTS
    """Passes that sharpen each reconstruction."""
    out: Path = Path("recall.png")
    """The sheet."""
    memory: Path | None = None
    """Keep the memory in this file. The next time, only new and changed pictures are stored."""
    encoder: NetworkName | None = None
    """By default, that of --memory, or else resnet18."""
    weights: Path | None = None
    """The encoder's safetensors file, in place of the Hugging Face hub's."""
    size: int | None = None
    """Pixels a side. By default, that of --memory, or else 224."""
    every: float = 1.0
    """Seconds between the frames of a video."""
    consolidation: Consolidation = field(default=FAITHFUL)
    device: str = "auto"
    threads: int | None = None
    """CPU threads. By default, torch chooses."""
