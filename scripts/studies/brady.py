"""Brady et al.'s two-choice test (§3): does reconstructing a trace beat looking up an embedding?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.errors import check_range
from reconmem.memory.photos.memory import REFINEMENTS, PhotoMemory
from reconmem.pictures import Pixels
from reconmem.scripts.console import console, parse
from reconmem.scripts.studies import photographs as photos
from reconmem.scripts.studies.photographs import CROWD, MATCHED_LAYER, OTHER_EXEMPLAR, OTHER_STATE, VIEWS
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure

CONDITIONS = ("Novel", "Exemplar", "State", "Mirrored", "In a crowd")
PEOPLE = {"Novel": 0.92, "Exemplar": 0.88, "State": 0.87}  # Brady et al. 2008, after 2,500 other objects
LISTS_ALONE = 50
THUMBNAIL = 16  # pixels a side


@dataclass(frozen=True)
class Arguments(photos.PhotoArguments):
    """Compare pixel lookup, embedding lookup and reconstruction, on a folder of CATEGORY/e1_s1.jpg to e2_s2.jpg."""

    objects: int = 100
    """Objects in a study list."""
    crowd_lists: int = 4
    """Study lists of crowds, which are each stored and recalled anew."""


def main(args: list[str]) -> None:
    """Score lookup and reconstruction on Brady's test."""
    arguments = parse("study brady", Arguments(), args)
    folder, rng = arguments.prepare()
    check_range("objects", arguments.objects, 2 * CROWD**2, whole=True)
    check_range("crowd_lists", arguments.crowd_lists, 1, whole=True)
    pictures = photos.read_brady(folder, arguments.size, arguments.objects + 1)
    memory, wide = arguments.memory(), arguments.memory(CROWD)
    shown = np.concatenate([photos.jittered(each, rng) for each in (pictures, pictures[:, :, ::-1])])
    probes = Probes(memory, shown)
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    lists = [photos.study_list(len(pictures), arguments.objects, rng) for _ in range(LISTS_ALONE)]
    for method, similarities in probes.compare(memory, pictures):
        console.print(f"Scoring {method}")
        for old, novel in lists:
            upright, mirrored = similarities[:, old].amax(1).view(2, VIEWS, -1)
            foils = upright[:, novel], upright[:, old ^ OTHER_EXEMPLAR], upright[:, old ^ OTHER_STATE], mirrored[:, old]
            for condition, foil in zip(CONDITIONS, foils, strict=False):
                scores[method][condition].append(photos.accuracy(upright[:, old], foil))
    for index in range(arguments.crowd_lists):
        console.print(f"Scoring crowds, list {index + 1} of {arguments.crowd_lists}")
        old, _ = photos.study_list(len(pictures), arguments.objects // CROWD**2 * CROWD**2, rng)
        for method, similarities in probes.compare(wide, photos.crowds(pictures[old])):
            scores[method][CONDITIONS[-1]].append(photos.crowd_accuracy(similarities.chunk(2)[0], old))
    report(
        {method: {name: float(np.mean(each)) for name, each in own.items()} for method, own in scores.items()},
        arguments,
    )


class Probes:
    """The test pictures, in each form that a method compares."""

    def __init__(self, memory: PhotoMemory, pictures: Pixels) -> None:
        self.memory, self.thumbnails = memory, thumbnails(pictures)
        self.maps = photos.feature_maps(memory, pictures, MATCHED_LAYER)
        self.embeddings = embeddings(memory, self.maps)

    def compare(self, memory: PhotoMemory, studied: Pixels) -> Iterator[tuple[str, Tensor]]:
        """Each method's similarities [probe, studied]. Any method that has places cuts a crowd into its cells."""
        side = memory.size // self.memory.size
        cut = photos.cells if side > 1 else lambda pictures: pictures
        maps = photos.feature_maps(memory, studied, MATCHED_LAYER)
        yield "Pixel lookup", photos.aligned_cosines(self.thumbnails, thumbnails(cut(studied)))
        yield "Embedding lookup", photos.cosines(self.embeddings, embeddings(memory, maps))
        places = self.maps.shape[2]
        maps = F.adaptive_avg_pool2d(maps, side * places).unflatten(3, (side, places)).unflatten(2, (side, places))
        yield "Trace lookup", photos.aligned_cosines(self.maps, maps.permute(0, 2, 4, 1, 3, 5).flatten(0, 2))
        for method, refinements in (("Recall in one pass", 0), ("Recall, refined", REFINEMENTS)):
            again = photos.feature_maps(self.memory, cut(photos.recalled(memory, studied, refinements)), MATCHED_LAYER)
            yield method, photos.aligned_cosines(self.maps, again)


def thumbnails(pictures: Pixels) -> Tensor:
    return F.adaptive_avg_pool2d(torch.tensor(pictures).permute(0, 3, 1, 2).float(), THUMBNAIL)


def embeddings(memory: PhotoMemory, maps: Tensor) -> Tensor:
    """The mean and the peak of each channel, in the matched layer and in the top map above it."""
    tops = memory.branch.layers[MATCHED_LAYER + 1](maps)[0]
    return torch.cat([F.normalize(pool(each, (2, 3))) for each in (maps, tops) for pool in (torch.mean, torch.amax)], 1)


def report(scores: dict[str, dict[str, float]], arguments: Arguments) -> None:
    rows = {**scores, "People (other pictures, 2,500 objects)": PEOPLE}
    cells = (
        [method, *(f"{own[name]:.2f}" if name in own else "" for name in CONDITIONS)] for method, own in rows.items()
    )
    publish(arguments.out / "brady.md", markdown(["Method", *CONDITIONS], cells))
    sheet, (axes,) = figure(1, width=10)
    for index, (method, own) in enumerate(rows.items()):
        axes.bar(
            [CONDITIONS.index(name) + 0.14 * (index - 2.5) for name in own], list(own.values()), 0.14, label=method
        )
    axes.set(xticks=range(len(CONDITIONS)), xticklabels=CONDITIONS, ylim=(0.45, 1), ylabel="two-choice accuracy")
    axes.axhline(0.5, color="grey", linestyle=":")
    sheet.legend(loc="outside right upper", fontsize=8)
    save_figure(sheet, arguments.out / "brady.png")
