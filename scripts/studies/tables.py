"""Write a study's results."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from reconmem.archive import atomic_write
from reconmem.scripts.console import console

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MISSING = "not run"
MOST_COLUMNS = 4  # of panels


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def publish(path: Path, *tables: str) -> None:
    text = "\n\n".join(tables) + "\n"
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(text.encode())
    console.print(f"\n{text}\nWrote {path}")


def figure(panels: int, width: float = 3.8) -> tuple[Figure, list[Axes]]:
    from matplotlib.figure import Figure  # here, or every command would wait for it at start-up

    rows, columns = -(-panels // MOST_COLUMNS), min(panels, MOST_COLUMNS)
    sheet = Figure((width * max(columns, 1), 3.4 if rows < 2 else 2.6 * rows), layout="constrained")
    return sheet, [sheet.add_subplot(rows, columns, index + 1) for index in range(panels)]


def save_figure(sheet: Figure, path: Path) -> None:
    sheet.savefig(path.expanduser(), dpi=100)
    console.print(f"Wrote {path}")
