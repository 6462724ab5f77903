"""How a `PhotoMemory` keeps its traces, in RAM and in a file."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reconmem.archive import AnyPath, Format
from reconmem.memory.banks.consolidation import Consolidation, compress, decompress, restore
from reconmem.memory.encoders.encoder import Encoder, Trace

PHOTOS = Format("memory of photographs", version=1)


class Entry(NamedTuple):
    """In bytes, not tensors: small tensors that outlive each forward pass fragment the heap by gigabytes."""

    layers: list[bytes]  # each one compressed, or empty if it was distilled away
    gist: bytes  # float32 [2, channel]: the mean and the peak of every layer's channels, which selection goes by
    digest: str  # of the pixels
    recalled: bool  # true for a reconstruction that was written back

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.layers)) + len(self.gist)


class Saved(NamedTuple):
    design: str
    size: int
    consolidation: Consolidation
    entries: dict[str, Entry]
    weights: list[Tensor]  # none if they are the hub's


def pack(encoder: Encoder, trace: Trace, consolidation: Consolidation) -> list[bytes]:
    summaries = consolidation.summarise(encoder, trace)
    return [compress(summary) if summary else b"" for summary in summaries]


def unpack(encoder: Encoder, layers: list[bytes]) -> Trace:
    device, pairs = encoder.pretrained.device, zip(layers, encoder.layers, strict=True)
    return restore(encoder, [decompress(data, layer, device) if len(data) else None for data, layer in pairs])


def gists(entries: Collection[Entry], channels: slice = slice(None)) -> Tensor:
    """[entry, 2, channel]"""
    arrays = [np.frombuffer(entry.gist, np.float32).reshape(2, -1)[:, channels] for entry in entries]
    return torch.from_numpy(np.array(arrays))


def write(path: AnyPath, saved: Saved) -> None:
    tensors, listed = {f"weights/{index}": weight for index, weight in enumerate(saved.weights)}, []
    for index, (name, entry) in enumerate(saved.entries.items()):
        layers = torch.frombuffer(bytearray().join(entry.layers), dtype=torch.uint8)
        tensors |= {f"layers/{index}": layers, f"gist/{index}": gists([entry])[0]}
        lengths = [len(layer) for layer in entry.layers]
        listed.append({"name": name, "lengths": lengths, "digest": entry.digest, "recalled": entry.recalled})
    encoder = {"design": saved.design, "size": saved.size, "weights": len(saved.weights)}
    PHOTOS.write(
        path, {**encoder, "consolidation": dataclasses.asdict(saved.consolidation), "entries": listed}, tensors
    )


def read(path: AnyPath) -> Saved:
    description, tensors = PHOTOS.read(path)
    with PHOTOS.interpreting(path):
        entries = {}
        for index, each in enumerate(description["entries"]):
            layers = [layer.numpy().tobytes() for layer in tensors[f"layers/{index}"].split(each["lengths"])]
            entries[each["name"]] = Entry(
                layers, tensors[f"gist/{index}"].numpy().tobytes(), each["digest"], each["recalled"]
            )
        weights = [tensors[f"weights/{index}"] for index in range(description["weights"])]
        consolidation = Consolidation(**description["consolidation"])
        return Saved(description["design"], description["size"], consolidation, entries, weights)
