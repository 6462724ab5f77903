"""How small can a trace get, and still give back one object in a crowd (§5)?"""

from dataclasses import dataclass
from statistics import mean

import numpy as np

from reconmem.errors import check_range
from reconmem.memory.photos.memory import REFINEMENTS
from reconmem.memory.settings import Consolidation
from reconmem.scripts.console import console, parse
from reconmem.scripts.studies import photographs as photos
from reconmem.scripts.studies.photographs import CROWD, MATCHED_LAYER
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure

FAMILIES = {
    "Whole": [Consolidation()],
    "Quantised": [Consolidation(bits=6), Consolidation(bits=3)],
    "Sparsified": [Consolidation(share, bits=4) for share in (0.25, 0.1, 0.03)],
    "Distilled": [
        Consolidation(1, 4, distil=True),
        Consolidation(1, 3, distil=True),
        Consolidation(0.1, 3, distil=True),
    ],
}


@dataclass(frozen=True)
class Arguments(photos.PhotoArguments):
    """Plot accuracy against bytes a trace, on crowds from a folder of CATEGORY/e1_s1.jpg to e2_s2.jpg."""

    scenes: int = 11
    """Crowds in a study list."""
    lists: int = 4
    """Study lists, which are the same for every consolidation."""


def main(args: list[str]) -> None:
    """Plot recall in a crowd against the size of a trace."""
    arguments = parse("study consolidation", Arguments(), args)
    folder, rng = arguments.prepare()
    check_range("scenes", arguments.scenes, 2, whole=True)
    check_range("lists", arguments.lists, 1, whole=True)
    objects = arguments.scenes * CROWD**2
    pictures = photos.read_brady(folder, arguments.size, objects + 1)
    memory, wide = arguments.memory(), arguments.memory(CROWD)
    probes = photos.feature_maps(memory, photos.jittered(pictures, rng), MATCHED_LAYER)
    lists = [photos.study_list(len(pictures), objects, rng)[0] for _ in range(arguments.lists)]
    float_bytes = 4 * sum(wide.encoder.unit_counts) + sum(wide.encoder.switch_counts) // 2  # 4 bits name any switch

    rows, (sheet, (axes,)) = [], figure(1, width=6)
    for family, consolidations in FAMILIES.items():
        points = []
        for wide.consolidation in consolidations:
            console.print(f"Scoring {wide.consolidation}")
            sizes, scores = [], []
            for old in lists:
                again = photos.cells(photos.recalled(wide, photos.crowds(pictures[old]), REFINEMENTS))
                maps = photos.feature_maps(memory, again, MATCHED_LAYER)
                scores.append(photos.crowd_accuracy(photos.aligned_cosines(probes, maps), old))
                sizes.append(wide.nbytes / len(wide))
            size, score = mean(sizes), mean(scores)
            points.append((size, score))
            settings = [f"{wide.consolidation.kept_share:g}", str(wide.consolidation.bits)]
            rows.append([family, *settings, f"{size / 1000:,.0f}", f"{float_bytes / size:.1f}", f"{score:.3f}"])
        axes.plot(*np.transpose(points), marker="o", label=family)
    header = ["Trace", "`kept_share`", "`bits`", "kB", f"Times smaller than {float_bytes / 1000:,.0f} kB", "Accuracy"]
    publish(arguments.out / "consolidation.md", markdown(header, rows))
    axes.axvline(float_bytes / 20, color="grey", linestyle=":", label="20 times smaller than float32")
    axes.set(xscale="log", xlabel="bytes a trace", ylabel="two-choice accuracy in a crowd")
    axes.legend()
    save_figure(sheet, arguments.out / "consolidation.png")
