"""What the studies on photographs share: their options, the Brady set, and ways to tell an old picture from a new."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from numpy.typing import NDArray
from torch import Tensor

from reconmem.errors import InputError, check_range
from reconmem.memory.photos.memory import FAITHFUL, PhotoMemory
from reconmem.memory.settings import Consolidation
from reconmem.pictures import Pixels, find_pictures, shifted_and_scaled, square

JITTER = 0.25
VIEWS = 2  # of each test picture
MATCHED_LAYER = 3  # high enough to forgive a change of scale, and low enough to have places
RECALLED_LAYERS = (0, 1)
CROWD = 3  # objects a side
BATCH = 32
BRADY_FILES = ("e1_s1", "e1_s2", "e2_s1", "e2_s2")
OTHER_STATE, OTHER_EXEMPLAR = 1, 2  # XOR a picture's index with these


@dataclass(frozen=True)
class PhotoArguments:
    folder: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="FOLDER")] = None
    """The pictures."""
    out: Path = Path("runs/study")
    """The folder for the results."""
    encoder: Literal["resnet18", "vgg16"] = "resnet18"
    weights: Path | None = None
    """The encoder's safetensors file, in place of the Hugging Face hub's."""
    size: int = 96
    """Pixels a side of one object."""
    seed: int = 0
    threads: int = 1

    def prepare(self) -> tuple[Path, np.random.Generator]:
        if self.folder is None:
            raise InputError("name the folder of pictures as FOLDER")
        check_range("size", self.size, 32, 320, whole=True)
        check_range("seed", self.seed, 0, 2**32 - 1, whole=True)
        check_range("threads", self.threads, 1, 1024, whole=True)
        torch.set_num_threads(self.threads)
        return self.folder.expanduser(), np.random.default_rng(self.seed)

    def memory(self, side: int = 1, consolidation: Consolidation = FAITHFUL) -> PhotoMemory:
        """For pictures that are `side` objects wide."""
        return PhotoMemory(self.encoder, side * self.size, self.weights, consolidation)


def read_brady(folder: Path, size: int, fewest: int) -> Pixels:
    """[picture, row, column, RGB], with each category's four pictures together."""
    files = {name.rpartition(".")[0].lower(): path for name, path in find_pictures(folder).items()}
    categories = sorted({name.removesuffix(BRADY_FILES[0]) for name in files if name.endswith(BRADY_FILES[0])})
    if len(categories) < fewest:
        raise InputError(
            f"{folder} needs {fewest} folders that each hold {', '.join(BRADY_FILES)}, and has {len(categories)}"
        )
    names = [category + file for category in categories for file in BRADY_FILES]
    if missing := next((name for name in names if name not in files), None):
        raise InputError(f"{folder} has no picture {missing}")
    return np.stack([square(files[name], size) for name in names])


def jittered(pictures: Pixels, rng: np.random.Generator) -> Pixels:
    """[view × picture, ...]"""
    return np.stack([shifted_and_scaled(each, len(each), JITTER, rng) for _ in range(VIEWS) for each in pictures])


def feature_maps(memory: PhotoMemory, pictures: Pixels, layer: int) -> Tensor:
    """[picture, channel, row, column]"""
    batches = torch.from_numpy(np.ascontiguousarray(pictures)).permute(0, 3, 1, 2).split(BATCH)
    return torch.cat([memory.branch(memory.branch.normalise(batch), layer + 1)[0][-1] for batch in batches])


def recalled(memory: PhotoMemory, pictures: Iterable[Pixels], refinements: int) -> Pixels:
    """Store `pictures` in place of all else, and reconstruct each."""
    memory.entries.clear()
    memory.store((str(index), picture) for index, picture in enumerate(pictures))
    key = memory.key(RECALLED_LAYERS)
    return np.concatenate([memory.reconstruct(memory.trace(name), key, refinements)[0] for name in memory.entries])


def cosines(probes: Tensor, studied: Tensor) -> Tensor:
    """[probe, studied], from [picture, feature]. Each side loses its own mean."""
    return F.normalize(probes - probes.mean(0)) @ F.normalize(studied - studied.mean(0)).T


def aligned_cosines(probes: Tensor, studied: Tensor) -> Tensor:
    """The same for maps [picture, channel, row, column], compared place by place at the best shift."""
    probes, studied = (F.normalize((maps - maps.mean(0)).flatten(1)).view_as(maps) for maps in (probes, studied))
    reach = int(JITTER * probes.shape[2] + 0.5)
    return torch.cat([F.conv2d(batch, studied, padding=reach).amax((2, 3)) for batch in probes.split(8 * BATCH)])


def study_list(pictures: int, objects: int, rng: np.random.Generator) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """One picture from each of `objects` categories, and for each a novel foil from among the other categories."""
    order = len(BRADY_FILES) * rng.permutation(pictures // len(BRADY_FILES))
    old, novel = np.stack([order[:objects], rng.choice(order[objects:], objects)]) + rng.integers(4, size=(2, objects))
    return old, novel


def accuracy(old: Tensor, foils: Tensor) -> float:
    """Of choosing the more familiar, over every pairing of their views. Both are [view, question]. A tie is a guess."""
    return ((old.unsqueeze(1) - foils).sign().mean().item() + 1) / 2


def crowds(objects: Pixels) -> Pixels:
    """[object, ...] → scenes of CROWD × CROWD of them."""
    size = objects.shape[1]
    return objects.reshape(-1, CROWD, CROWD, size, size, 3).swapaxes(2, 3).reshape(-1, CROWD * size, CROWD * size, 3)


def cells(scenes: Pixels) -> Pixels:
    """The inverse of `crowds`."""
    size = scenes.shape[1] // CROWD
    return scenes.reshape(-1, CROWD, size, CROWD, size, 3).swapaxes(2, 3).reshape(-1, size, size, 3)


def crowd_accuracy(similarities: Tensor, old: NDArray[np.int64]) -> float:
    """Against exemplar and state foils, given `similarities` [view × picture, studied]."""
    familiarity = similarities.amax(1).view(VIEWS, -1)
    return (
        sum(accuracy(familiarity[:, old], familiarity[:, old ^ other]) for other in (OTHER_EXEMPLAR, OTHER_STATE)) / 2
    )
