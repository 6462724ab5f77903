"""Where pictures come from: the files in a folder, and names that tell one folder's pictures from another's."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Self

Notify = Callable[[str], None]  # takes a line about what was passed over
MOMENT = re.compile(r" at \d+\.\d+ s$")


class Name(str):
    """A picture's name that knows its `source`: its file's whole path and, for a video's frame, the time."""

    source: str

    @classmethod
    def of(cls, name: str, file: Path, seconds: float | None = None) -> Self:
        moment = "" if seconds is None else f" at {seconds:.3f} s"
        self = cls(name + moment)
        self.source = (file.parent.resolve() / file.name).as_posix() + moment
        return self

    def alternatives(self) -> Iterator[str]:
        """The name, then ever more of the folders above it, then numbers."""
        yield str(self)
        parts = self.source.split("/")
        yield from ("/".join(parts[-count:]) for count in range(self.count("/") + 2, len(parts) + 1))
        yield from (f"{self} ({number})" for number in itertools.count(2))


def is_deleted(source: str) -> bool:
    return not os.path.exists(MOMENT.sub("", source))


def find_files(root: Path, suffixes: Collection[str], passed_over: Counter[str]) -> Iterator[Path]:
    """At any depth, and through links, but each folder once. What is left out is counted by its kind."""
    seen, tops = set(root.resolve().parents), [root]
    for top in tops:  # links come last, so that a folder goes by its own name
        for parent, folders, files in os.walk(top, onerror=lambda _: passed_over.update(["unreadable"])):
            if (real := Path(parent).resolve()) in seen:
                passed_over["linked twice"] += 1
                folders.clear()
                continue
            seen.add(real)
            passed_over.update("hidden" for name in (*folders, *files) if name.startswith("."))
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            tops.extend(path for name in folders if (path := Path(parent, name)).is_symlink())
            for path in (Path(parent, name) for name in files if not name.startswith(".")):
                if path.suffix.lower() in suffixes:
                    yield path
                else:
                    passed_over[path.suffix.lower() or "with no suffix"] += 1
