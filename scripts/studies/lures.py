"""Does the memory confuse the pairs that people confuse, and how does it forget (§3)?"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from reconmem.errors import InputError, check_range
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.eviction import EVICTIONS
from reconmem.memory.photos.memory import PhotoMemory
from reconmem.pictures import Pixels, find_pictures, square
from reconmem.scripts.console import parse
from reconmem.scripts.studies import photographs as photos
from reconmem.scripts.studies.photographs import BATCH, MATCHED_LAYER, VIEWS
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure

BINS = range(1, 6)  # from the lures that people confuse most to those that they confuse least
ORDERS = 50
LAG_GROUPS = 8


@dataclass(frozen=True)
class Arguments(photos.PhotoArguments):
    """Set the memory's confusions against people's, on a folder of the Mnemonic Similarity Task's sets and bins."""

    capacity: int = 96
    """Slots of the banks that forget."""


def main(args: list[str]) -> None:
    """Compare the memory's confusions with people's, and plot its forgetting."""
    arguments = parse("study lures", Arguments(), args)
    folder, rng = arguments.prepare()
    check_range("capacity", arguments.capacity, 1, 10**5, whole=True)
    targets, lures, bins = read_mst(folder, arguments.size)
    memory = arguments.memory()
    shown = np.concatenate([targets, lures, photos.jittered(targets, rng), photos.jittered(lures, rng)])
    layers = [F.normalize(each - each.mean(0)).view(2 + 2 * VIEWS, len(bins), -1) for each in gists(memory, shown)]

    sheet, (by_layer, by_lag) = figure(2, width=5)
    rows, correlations = [], []
    for layer, features in enumerate(layers):
        likeness = (features * features[0]).sum(2)  # [form, pair], to the studied target
        correlations.append(rank_correlation(likeness[1].numpy(), -bins))
        old, foils = likeness[2:].chunk(2)
        members = (torch.as_tensor(bins == each) for each in BINS)
        errors = (1 - photos.accuracy(old[:, each], foils[:, each]) for each in members)
        rows.append([str(layer), f"{correlations[-1]:.2f}", *(f"{error:.2f}" for error in errors)])
    by_layer.bar(range(len(layers)), correlations)
    by_layer.set(xlabel="layer", ylabel="rank correlation with people's confusions")
    confusions = markdown(["Layer", "Spearman's ρ", "Errors in bin 1", *map(str, BINS[1:])], rows)

    rows, lags = [], np.array_split(np.arange(len(bins)), LAG_GROUPS)
    banks = [("Unlimited", len(bins), "fifo")]
    banks += [(f"{arguments.capacity} slots, {name}", arguments.capacity, name) for name in ("redundant", "fifo")]
    orders = torch.from_numpy(np.stack([rng.permutation(len(bins)) for _ in range(ORDERS)]))
    for name, capacity, eviction in banks:
        curve = forgetting(layers[MATCHED_LAYER], orders, capacity, eviction, lags)
        rows.append([name, *(f"{score:.2f}" for score in curve)])
        by_lag.plot([group.mean() for group in lags], curve, marker="o", label=name)
    by_lag.set(xlabel="pictures studied since", ylabel="accuracy against the lure", ylim=(0.45, 1))
    by_lag.legend()
    header = ["Pictures since", *(f"{group[0]} to {group[-1]}" for group in lags)]
    publish(arguments.out / "lures.md", confusions, markdown(header, rows))
    save_figure(sheet, arguments.out / "lures.png")


def read_mst(folder: Path, size: int) -> tuple[Pixels, Pixels, NDArray[np.int64]]:
    """Targets, lures and bins, from each "SetN bins.txt" and its "Set N" folder."""
    pairs, bins = [], []
    for table in sorted(folder.glob("Set* bins.txt")):
        pictures = folder / f"Set {table.name.removeprefix('Set').removesuffix(' bins.txt').strip()}"
        files = {name.rpartition(".")[0].lower(): path for name, path in find_pictures(pictures).items()}
        for line in filter(str.strip, table.read_text("utf-8-sig", "replace").splitlines()):
            if not (row := re.fullmatch(r"\s*(\d+)[\s,;]+([1-5])\s*", line)):
                raise InputError(f"{table} has the line {line!r}, where a pair's number and its bin, 1 to 5, belong")
            names = [f"{int(row[1]):03}{letter}" for letter in "ab"]
            if not files.keys() >= set(names):
                raise InputError(f"{pictures} lacks {' or '.join(names)}, which {table.name} lists")
            pairs.append([square(files[name], size) for name in names])
            bins.append(int(row[2]))
    if len(bins) < LAG_GROUPS or set(bins) != set(BINS):
        raise InputError(f"{folder} needs files such as 'Set1 bins.txt', with {LAG_GROUPS} pairs or more and every bin")
    targets, lures = np.stack(pairs, 1)
    return targets, lures, np.array(bins)


def gists(memory: PhotoMemory, pictures: Pixels) -> list[Tensor]:
    """For each layer, its channels' means [picture, channel]."""
    traces = (memory.encode(pictures[start : start + BATCH]) for start in range(0, len(pictures), BATCH))
    batches = [[memory.branch.embed(units) for units, _ in memory.encoder.split(trace)] for trace in traces]
    return [torch.cat(layer) for layer in zip(*batches, strict=True)]


def rank_correlation(one: NDArray, other: NDArray) -> float:
    """Spearman's ρ. Equal values share the mean of their ranks."""
    ranks = [
        np.searchsorted(np.sort(each), each) + np.searchsorted(np.sort(each), each, "right") for each in (one, other)
    ]
    return float(np.corrcoef(ranks)[0, 1])


def forgetting(features: Tensor, orders: Tensor, capacity: int, eviction: str, lags: list[NDArray]) -> list[float]:
    """Study every target into an agent's bank, in each of `orders` [order, pair], then test them all."""
    bank, policy = Bank.empty(len(orders), capacity, features.shape[2]), EVICTIONS[eviction]()
    for studied in orders.T:
        bank.write(features[0, studied], policy)
    probes = features[2:, orders.flip(1)]  # [form, order, lag, feature]
    old, foils = torch.stack([(form @ bank.embeddings.mT).amax(2) for form in probes]).chunk(2)
    return [photos.accuracy(old[..., group].flatten(1), foils[..., group].flatten(1)) for group in lags]
