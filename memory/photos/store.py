"""How a `PhotoMemory` keeps its traces, in RAM and in a file."""

import dataclasses
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from reconmem.archive import AnyPath, Format
from reconmem.errors import InputError
from reconmem.memory.banks.consolidation import compress, decompress, restore, summarise
from reconmem.memory.encoders.encoder import Encoder, Trace
from reconmem.memory.photos import sizes
from reconmem.memory.settings import Consolidation
from reconmem.sources import is_deleted

PHOTOS = Format("memory of photographs", version=2)
FORMAT_1_DIGESTS = {  # of the hub's weights, which format 1 took for granted
    "resnet18": "606dcb57ae3396a72fff06792ee1ecb321a845a9a776a94c573c16bfff6b7a77",
    "vgg16": "a6916335a2cb37c9114d11927c70f2b81388727b65ec38e94fb120f585888b8a",
}


class Entry(NamedTuple):
    """In bytes, not tensors: small tensors that outlive each forward pass fragment the heap by gigabytes."""

    layers: list[bytes]  # each one compressed, or empty if it was distilled away
    gist: bytes  # float32 [2, channel]: the mean and the peak of every layer's channels, which selection goes by
    digest: str  # of the pixels
    recalled: bool  # true for a reconstruction that was written back
    source: str = ""  # where `read_folder` or `read_video` found it

    @property
    def deleted(self) -> bool:
        """Whether the file that it came from is gone."""
        return bool(self.source) and is_deleted(self.source)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.layers)) + len(self.gist)


class Saved(NamedTuple):
    design: str
    size: int
    consolidation: Consolidation
    entries: dict[str, Entry]
    weights: list[Tensor]  # none if they are the hub's
    weights_digest: str  # of the safetensors file that the encoder began with, if that is known


def pack(encoder: Encoder, trace: Trace, consolidation: Consolidation) -> list[bytes]:
    summaries = summarise(consolidation, encoder, trace)
    return [compress(summary) if summary else b"" for summary in summaries]


def unpack(encoder: Encoder, layers: list[bytes]) -> Trace:
    device, pairs = encoder.pretrained.device, zip(layers, encoder.layers, strict=True)
    sizes.check_trace(encoder.layers, layers)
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
        marks = {"digest": entry.digest, "recalled": entry.recalled, "source": entry.source}
        listed.append({"name": name, "lengths": [len(layer) for layer in entry.layers], **marks})
    encoder = {"design": saved.design, "size": saved.size}
    encoder |= {"weights": len(saved.weights), "weights_digest": saved.weights_digest}
    PHOTOS.write(
        path, {**encoder, "consolidation": dataclasses.asdict(saved.consolidation), "entries": listed}, tensors
    )


def read(path: AnyPath) -> Saved:
    """What the file declares is checked against what it holds, before any room is taken for it."""
    description, tensors = PHOTOS.read(path)
    with PHOTOS.interpreting(path):
        if description["version"] == 1:
            _migrate_from_1(description)
        design, size = description["design"], description["size"]
        weights = [tensors[f"weights/{index}"] for index in range(description["weights"])]
        try:
            branch = sizes.outline(design, size)
        except InputError as error:
            raise InputError(f"cannot open {path}: {error}") from error
        sizes.check_weights(design, branch, weights)
        channels, entries = sum(layer.shape[0] for layer in branch.layers), {}
        for index, each in enumerate(description["entries"]):
            gist = tensors[f"gist/{index}"]
            if (len(each["lengths"]), gist.shape, gist.dtype) != (len(branch.layers), (2, channels), torch.float32):
                raise ValueError(f"picture {index} does not fit the encoder")
            layers = [layer.numpy().tobytes() for layer in tensors[f"layers/{index}"].split(each["lengths"])]
            marks = each["digest"], each["recalled"], str(each["source"])
            entries[str(each["name"])] = Entry(layers, gist.numpy().tobytes(), *marks)
        for entry in itertools.islice(entries.values(), 1):  # it bears out `size`; the rest are checked when recalled
            sizes.check_trace(branch.layers, entry.layers, path)
        consolidation = Consolidation(**description["consolidation"])
        return Saved(design, size, consolidation, entries, weights, description["weights_digest"])


def _migrate_from_1(description: dict[str, Any]) -> None:
    description["weights_digest"] = "" if description["weights"] else FORMAT_1_DIGESTS[description["design"]]
    for each in description["entries"]:
        each["source"] = ""
