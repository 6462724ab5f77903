"""`reconmem study`"""

import sys

from reconmem.scripts.console import choose, run
from reconmem.scripts.studies import (
    brady,
    capacity,
    consolidation,
    drift,
    lures,
    ntm,
    reconstruction,
    scale,
    sequences,
    tasks,
    variants,
)

STUDIES = {
    "tasks": tasks.main,
    "capacity": capacity.main,
    "variants": variants.main,
    "reconstruction": reconstruction.main,
    "brady": brady.main,
    "lures": lures.main,
    "consolidation": consolidation.main,
    "drift": drift.main,
    "scale": scale.main,
    "ntm": ntm.main,
    "sequences": sequences.main,
}


def main(args: list[str]) -> None:
    choose("reconmem study", "study", STUDIES, args)


if __name__ == "__main__":
    run(main, sys.argv[1:])
