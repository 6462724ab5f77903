"""Check the sizes that a memory declares, without taking the room that they ask for."""

import math
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from reconmem.archive import AnyPath
from reconmem.errors import InputError, check_range
from reconmem.memory.encoders.layers import TiedLayer
from reconmem.memory.encoders.networks import NETWORKS
from reconmem.memory.encoders.pretrained import PretrainedBranch
from reconmem.memory.encoders.stages import Stage

MAX_SIZE = 1024
MAX_MODULES = 500
MAX_UNITS = 2**27  # twice what VGG has in its widest map at MAX_SIZE
MAX_FEATURES = 2**13  # the encoder keeps matrices of this many squared
CHUNK_BYTES = 2**20


def outline(design: str, size: int) -> PretrainedBranch:
    """The encoder's shapes, with no storage behind them."""
    check_range("size", size, 1, MAX_SIZE, whole=True)
    if design not in NETWORKS:
        check_range("the encoder's count of modules", design.count("{"), 1, MAX_MODULES)
    with torch.device("meta"):
        branch = PretrainedBranch(design, (3, size, size))
    maps = (shape for stage in branch.modules() if isinstance(stage, Stage) for shape in stage.input_shapes)
    units = max(*map(math.prod, maps), sum(math.prod(layer.shape) for layer in branch.layers))
    check_range("the encoder's count of units for one picture", units, 1, MAX_UNITS)
    check_range("the width of the encoder's embedding", branch.top_shape[0], 1, MAX_FEATURES)
    return branch


def check_weights(design: str, branch: PretrainedBranch, weights: Sequence[Tensor]) -> None:
    is_from_hub = design in NETWORKS and not weights
    if not is_from_hub and [each.shape for each in weights] != [each.shape for each in branch.parameters()]:
        raise ValueError("its weights do not fit its encoder")


def check_trace(layers: Sequence[TiedLayer], packed: Sequence[bytes], holder: AnyPath = "the memory") -> None:
    """Only layers above the first can have been distilled away."""
    if not packed[0] or not all(_fits(layer, data) for layer, data in zip(layers, packed, strict=True) if data):
        raise InputError(f"{holder} is damaged: a stored trace does not have the size of its encoder's layers")


def _fits(layer: TiedLayer, data: bytes) -> bool:
    """Whether `data` inflates to just what `compress` makes of the layer."""
    channels, units = layer.shape[0] if len(layer.shape) > 1 else 1, math.prod(layer.shape)
    inflater = zlib.decompressobj()
    try:
        code_bytes, shift_bytes = inflater.decompress(data, 2)
        left = 8 * channels + units * (code_bytes + layer.pools * shift_bytes)
        while left >= 0 and (chunk := inflater.decompress(inflater.unconsumed_tail, CHUNK_BYTES)):
            left -= len(chunk)
    except zlib.error, ValueError:
        return False
    return left == 0 and code_bytes in (1, 4) and shift_bytes in (1, 2, 4)
