"""`reconmem recall`"""

import functools
import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from rich.console import Console
from rich.progress import track

from reconmem.agents.training.devices import find_device
from reconmem.archive import zip_path
from reconmem.errors import InputError, check_range
from reconmem.memory.photos.memory import Match, PhotoMemory
from reconmem.pictures import Pixels, find_pictures, open_picture, read_pictures, read_video, square
from reconmem.scripts.arguments.recall import Arguments
from reconmem.scripts.console import console, parse, run
from reconmem.scripts.viewer import sheet

MAX_ROWS = 100
SIZED_AFTER = 16  # pictures, from which the whole folder's need of memory is estimated


def main(args: list[str]) -> None:
    arguments = parse("recall", Arguments(), args)
    if arguments.source is None:
        raise InputError("name a folder of pictures, or a video, as FOLDER")
    if len(choosers := [f"--{name}" for name in ("like", "unit", "summary") if getattr(arguments, name)]) > 1:
        raise InputError(f"{' and '.join(choosers)} each choose the pictures: give one of them")
    if arguments.summary is not None:
        check_range("summary", arguments.summary, 1, MAX_ROWS, whole=True)
    check_range("top", arguments.top, 1, MAX_ROWS, whole=True)
    check_range("refinements", arguments.refinements, 0, 100_000, whole=True)
    if arguments.threads is not None:
        check_range("threads", arguments.threads, 1, 1024, whole=True)
        torch.set_num_threads(arguments.threads)
    out, example = arguments.out.expanduser(), arguments.like and open_picture(arguments.like)
    sheet.check_replaceable(out)
    pictures, count = _pictures(arguments.source.expanduser(), arguments.every)
    memory = _open_memory(arguments)
    key = memory.key(arguments.layer or None, arguments.region)  # these fail now, and not after the storing
    if arguments.unit:
        memory.check_unit(*arguments.unit)
    originals = _store(memory, pictures, count, arguments.memory)

    if example:
        matches = memory.like(example, arguments.top, max(arguments.layer, default=None))
    elif arguments.unit:
        matches = memory.exciting(*arguments.unit, arguments.top)
    elif arguments.summary:
        matches = [Match(name, np.nan) for name in memory.summary(arguments.summary, list(originals))]
    else:
        names = list(originals)
        matches = [
            Match(names[index], np.nan) for index in np.unique(np.linspace(0, len(names) - 1, arguments.top, dtype=int))
        ]
    rows = []
    for name, score in matches:
        own_key = key * memory.key_of_unit(name, *arguments.unit) if arguments.unit else key
        one_pass, refined = (memory.recall(name, own_key, passes) for passes in (0, arguments.refinements))
        original = square(Image.open(io.BytesIO(originals[name])), memory.size) if name in originals else None
        rows.append(sheet.Row(_printable(name), original, one_pass, refined, memory.entries[name].deleted))
        match = "" if np.isnan(score) else f"match {score:6.3f}  "
        mark = f" ({sheet.DELETED})" if rows[-1].deleted else ""
        console.print(f"{match}fidelity {refined.fidelity:5.2f}  {rows[-1].name}{mark}")
    sheet.write(out, rows, square(example, memory.size) if example else None)
    console.print(f"Wrote {out}")


def _pictures(source: Path, every: float) -> tuple[Iterator[tuple[str, Image.Image]], int | None]:
    """Named from the folder's own name down."""
    if source.is_file():
        return read_video(source, every, _notify), None
    found = find_pictures(source, _notify).items()
    files = {f"{source.resolve().name}/{name}": path for name, path in found if not sheet.is_sheet(path)}
    if len(files) < len(found):
        _notify(f"Passed over in {source}: {len(found) - len(files):,} of this command's own sheets")
    return read_pictures(files, on_error=lambda error: _notify(f"Passed over: {error}")), len(files)


def _notify(line: str) -> None:
    print(_printable(line), file=sys.stderr)


def _open_memory(arguments: Arguments) -> PhotoMemory:
    device = find_device(arguments.device)
    file = arguments.memory and arguments.memory.expanduser()
    if not (file and (file.is_file() or zip_path(file).exists())):
        size = 224 if arguments.size is None else arguments.size
        return PhotoMemory(arguments.encoder or "resnet18", size, arguments.weights, arguments.consolidation, device)
    memory = PhotoMemory.load(file, arguments.weights, device)
    for name, asked, own in (("encoder", arguments.encoder, memory.design), ("size", arguments.size, memory.size)):
        if asked not in (None, own):
            raise InputError(f"{arguments.memory} was stored with the {name} {own}, not {asked}")
    memory.consolidation = arguments.consolidation
    return memory


def _store(
    memory: PhotoMemory, pictures: Iterator[tuple[str, Image.Image]], count: int | None, file: Path | None
) -> dict[str, bytes]:
    """Returns a JPEG of each picture, for the sheet."""
    originals: list[bytes] = []
    progress = functools.partial(track, description="Storing", total=count, console=Console(stderr=True))

    def squares() -> Iterator[tuple[str, Pixels]]:
        for name, picture in progress(pictures):
            if count and len(originals) == SIZED_AFTER and len(memory):
                _check_room(count * memory.nbytes / len(memory))
            pixels = square(picture, memory.size)
            Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=92)
            originals.append(jpeg.getvalue())
            yield name, pixels

    try:
        names = memory.store(squares())
    finally:
        if file and originals:  # after Ctrl-C too, so that the next run carries on
            memory.save(file.expanduser())
    if not originals:
        raise InputError("there is no picture that can be read")
    counts = {
        "could not be read": (count or len(names)) - len(names),
        sheet.DELETED: sum(entry.deleted for entry in memory.entries.values()),
    }
    notes = "".join(f"; {number:,} {what}" for what, number in counts.items() if number)
    console.print(f"Remembering {len(memory):,} pictures in {memory.nbytes / 2**20:,.1f} MiB{notes}")
    return dict(zip(names, originals, strict=True))


def _check_room(needed: float) -> None:
    if needed > psutil.virtual_memory().total:
        raise InputError(
            f"these pictures need about {needed / 2**30:,.0f} GiB of memory: add --distil, or lower --size"
        )


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in name)


if __name__ == "__main__":
    run(main, sys.argv[1:])
