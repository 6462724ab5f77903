"""What does recalling do to a memory (§5), and what does later knowledge do to recall (§3)?"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from reconmem.errors import check_range
from reconmem.memory.banks.fidelity import fidelity
from reconmem.memory.photos.memory import FAITHFUL, REFINEMENTS, PhotoMemory
from reconmem.memory.settings import Consolidation
from reconmem.pictures import Pixels
from reconmem.scripts.console import console, parse
from reconmem.scripts.studies import photographs as photos
from reconmem.scripts.studies.lures import rank_correlation
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure

SPARSE = Consolidation(0.1, bits=4)
RECALLS = {"Refined": (FAITHFUL, REFINEMENTS), "Refined, sparse": (SPARSE, REFINEMENTS), "One pass": (FAITHFUL, 0)}
MEASURES = ("Pixel error", "Fidelity to the last trace", "Fidelity to the first trace")


@dataclass(frozen=True)
class Arguments(photos.PhotoArguments):
    """Recall and write back again and again, then teach the encoder, on a folder of CATEGORY/e1_s1.jpg to e2_s2.jpg."""

    objects: int = 32
    """Objects to recall again and again."""
    rounds: int = 12
    """Times that each is recalled and written back."""
    updates: int = 150
    """Gradient steps of teaching."""


def main(args: list[str]) -> None:
    """Measure drift under repeated recall, and the effect of later knowledge."""
    arguments = parse("study drift", Arguments(), args)
    folder, rng = arguments.prepare()
    for name in ("objects", "rounds", "updates"):
        check_range(name, getattr(arguments, name), 2, whole=True)
    pictures = photos.read_brady(folder, arguments.size, max(4, arguments.objects + 1))
    originals = pictures[photos.study_list(len(pictures), arguments.objects, rng)[0]]

    rows, (sheet, panels) = [], figure(len(MEASURES))
    for name, (consolidation, refinements) in RECALLS.items():
        console.print(f"Recalling again and again: {name}")
        measures = drift(arguments.memory(consolidation=consolidation), originals, arguments.rounds, refinements)
        errors, *scores = measures
        ends = [f"{each[0].mean():.2f} → {each[-1].mean():.2f}" for each in measures]
        rows.append(
            [name, *ends, ", ".join(f"{rank_correlation(each.ravel(), errors.ravel()):.2f}" for each in scores)]
        )
        for axes, title, measure in zip(panels, MEASURES, measures, strict=True):
            axes.plot(range(1, len(measure) + 1), measure.mean(1), marker=".", label=name)
            axes.set(title=title, xlabel="recalls")
    panels[0].legend()
    drifting = markdown(["Recall", *MEASURES, "Each fidelity's ρ with the error"], rows)
    publish(arguments.out / "drift.md", drifting, later_knowledge(pictures, arguments, rng))
    save_figure(sheet, arguments.out / "drift.png")


def drift(memory: PhotoMemory, originals: Pixels, rounds: int, refinements: int) -> np.ndarray:
    """[measure, round, object]"""
    measures, key = np.zeros((len(MEASURES), rounds, len(originals))), memory.key()
    for index, original in enumerate(originals):
        memory.store({(name := "seen"): original})
        first = memory.trace(name).units
        for turn in range(rounds):
            recollection = memory.recall(name, key, refinements)
            to_first = fidelity(memory.encoder, first, memory.encode([recollection.picture]).units, key).item()
            measures[:, turn, index] = pixel_error(recollection.picture, original), recollection.fidelity, to_first
            memory.write_back(name := "recalled", recollection)
    return measures


def later_knowledge(pictures: Pixels, arguments: Arguments, rng: np.random.Generator) -> str:
    """Store every first exemplar. Teach half of the classes by their second, then the other half from afresh."""
    classes, is_old = np.arange(len(pictures)) // 4, np.arange(len(pictures)) % 4 < 2
    old, examples, labels = pictures[is_old], pictures[~is_old], classes[is_old]
    halves = rng.permutation(len(pictures) // 4)[labels] % 2
    before, after = {}, defaultdict(lambda: np.zeros((2, len(old))))  # type: ignore[var-annotated]
    for half in range(2):
        console.print(f"Teaching half {half + 1} of the classes")
        memory = arguments.memory(consolidation=SPARSE)
        memory.store((str(index), picture) for index, picture in enumerate(old))
        before = before or recognised(memory, old, examples, labels)
        taught = halves == half
        memory.learn(zip(examples[taught], labels[taught], strict=True), arguments.updates, arguments.seed)
        for name, outcome in recognised(memory, old, examples, labels).items():
            after[name][0, taught], after[name][1, ~taught] = outcome[taught], outcome[~taught]
    rows = ([name, *(f"{each.mean():.2f}" for each in (before[name], *after[name]))] for name in before)
    return markdown(["Old trace", "Before", "Its class taught", "Other classes taught"], rows)


def recognised(memory: PhotoMemory, old: Pixels, examples: Pixels, labels: np.ndarray) -> dict[str, np.ndarray]:
    """For each old trace and each way to use it, whether the nearest example is of its class."""
    top, key = memory.branch.top, memory.key()
    references = memory.branch.embed(photos.feature_maps(memory, examples, top))
    again = np.concatenate([memory.reconstruct(memory.trace(name), key, REFINEMENTS)[0] for name in memory.entries])
    embeddings = {
        "Class named from the stored embedding": torch.stack([memory.embedding(name) for name in memory.entries]),
        "Class named from the recall, encoded again": memory.branch.embed(photos.feature_maps(memory, again, top)),
    }
    right = {name: labels[photos.cosines(each, references).argmax(1)] == labels for name, each in embeddings.items()}
    return {**right, "Pixel error of the recall": np.array([*map(pixel_error, again, old, strict=True)])}


def pixel_error(picture: Pixels, original: Pixels) -> float:
    """Root mean square, where white is 1."""
    return float(np.sqrt(np.square(picture / 255 - original / 255).mean()))
