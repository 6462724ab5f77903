"""What do thousands of traces cost?"""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Literal

import psutil
from rich.console import Console
from rich.progress import track

from reconmem.errors import check_range
from reconmem.memory.settings import Consolidation
from reconmem.pictures import find_pictures, shifted_and_scaled, square
from reconmem.scripts.console import parse
from reconmem.scripts.studies.photographs import JITTER, PhotoArguments
from reconmem.scripts.studies.tables import markdown, publish

STAGES = 5


@dataclass(frozen=True)
class Arguments(PhotoArguments):
    """Store shifted and scaled views of a folder's pictures, and measure room and time as the memory grows."""

    encoder: Literal["resnet18", "vgg16"] = "vgg16"
    size: int = 224
    """Pixels a side."""
    traces: int = 2500
    consolidation: Consolidation = Consolidation(bits=4, distil=True)  # noqa: RUF009 - it is frozen


def main(args: list[str]) -> None:
    """Measure room and time as a memory of photographs grows."""
    arguments = parse("study scale", Arguments(), args)
    folder, rng = arguments.prepare()
    check_range("traces", arguments.traces, STAGES, whole=True)
    files = itertools.cycle(rng.permutation(sorted(map(str, find_pictures(folder).values()))).tolist())
    memory, size, storing, rows = arguments.memory(consolidation=arguments.consolidation), arguments.size, 0.0, []
    for stage in range(1, STAGES + 1):
        numbers = range(len(memory), stage * arguments.traces // STAGES)
        numbers = track(numbers, f"Storing, part {stage} of {STAGES}", console=Console(stderr=True))  # type: ignore[assignment]
        views = ((str(number), shifted_and_scaled(square(next(files), size), size, JITTER, rng)) for number in numbers)
        storing += seconds(memory.store, views)
        example, trace, key = memory.embedding("0"), memory.trace("0"), memory.key()
        selecting = median(seconds(memory.nearest, example) for _ in range(5))
        decoding = median(seconds(memory.reconstruct, trace, key, 0) for _ in range(5))
        room = [f"{each / 2**20:,.0f}" for each in (memory.nbytes, psutil.Process().memory_info().rss)]
        rows.append(
            [f"{len(memory):,}", *room, f"{storing:,.0f}", f"{1000 * selecting:.1f}", f"{1000 * decoding:,.0f}"]
        )
    header = ["Traces", "Their MiB", "The process's MiB", "Storing, s", "Selecting, ms", "One pass, ms"]
    publish(arguments.out / "scale.md", markdown(header, rows))


def seconds(function: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start
