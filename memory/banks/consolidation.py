"""Make old traces small: sparsify, quantise and distil them (§5)."""

import zlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reconmem.memory.encoders.encoder import Encoder, LayerTrace, Trace
from reconmem.memory.encoders.keys import strongest
from reconmem.memory.encoders.layers import TiedLayer
from reconmem.memory.settings import FLOAT_BITS, Consolidation


class Summary(NamedTuple):
    """What is left of one layer: units = typical + step × codes."""

    typical: Tensor  # [batch, channel, 1], each channel's median
    step: Tensor  # [batch, channel, 1]
    codes: Tensor  # [batch, channel, place], int8 if quantised
    shifts: Tensor  # like `codes`, or with no places if the layer does not pool: each switch, from its window's corner


def consolidated(settings: Consolidation, encoder: Encoder, trace: Trace) -> Trace:
    """`trace` as it comes back after consolidation."""
    return restore(encoder, summarise(settings, encoder, trace))


def summarise(settings: Consolidation, encoder: Encoder, trace: Trace) -> list[Summary | None]:
    firsts = [branch.layers[0] for branch in encoder.branches]
    layers = zip(encoder.layers, encoder.split(trace), strict=True)
    return [
        _summarise(settings, layer, *part) if layer in firsts or not settings.distil else None for layer, part in layers
    ]


def _summarise(settings: Consolidation, layer: TiedLayer, units: Tensor, switches: Tensor | None) -> Summary:
    units = units.flatten(2) if units.dim() > 2 else units.unsqueeze(1)  # a vector counts as one channel
    if settings.kept_share == 1 and settings.bits == FLOAT_BITS:
        typical, kept = torch.zeros_like(units[..., :1]), torch.ones_like(units, dtype=torch.bool)
        step, codes = typical + 1, units
    else:
        typical = units.median(2, keepdim=True).values
        step, codes = torch.ones_like(typical), units - typical
        if settings.kept_share < 1:
            codes = strongest(codes.flatten(1), settings.kept_share).view_as(units)
        if settings.bits < FLOAT_BITS:
            step = codes.abs().amax(2, keepdim=True).clamp(min=1e-20) / (2 ** (settings.bits - 1) - 1)
            codes = (codes / step).round().to(torch.int8)
        kept = codes != 0
    if switches is None:
        return Summary(typical, step, codes, codes.new_zeros(*codes.shape[:2], 0, dtype=torch.int32))
    return Summary(typical, step, codes, (switches.flatten(2) - layer.corners(units.device)) * kept)


def restore(encoder: Encoder, summaries: list[Summary | None]) -> Trace:
    parts: list[LayerTrace] = []
    for layer, summary in zip(encoder.layers, summaries, strict=True):
        if summary is None:
            parts.append(layer(parts[-1][0]))
        else:
            units = (summary.typical + summary.step * summary.codes).view(-1, *layer.shape)
            parts.append((units, summary.shifts + layer.corners(units.device) if layer.pools else None))
    return encoder.join(parts)


def compress(summary: Summary) -> bytes:
    """One trace's layer as bytes: deflated, so that what was dropped takes next to no room."""
    typical, step, codes, shifts = (part.cpu().contiguous().numpy() for part in summary)
    shifts = shifts.astype(np.min_scalar_type(shifts.max(initial=0)))
    heading = np.array([codes.itemsize, shifts.itemsize], np.uint8)
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # quicker than the default, and as tight on such data
    parts = [packer.compress(part.tobytes()) for part in (heading, typical, step, codes, shifts)]
    return b"".join([*parts, packer.flush()])


def decompress(data: bytes, layer: TiedLayer, device: torch.device) -> Summary:
    channels, units = layer.shape[0] if len(layer.shape) > 1 else 1, torch.Size(layer.shape).numel()
    raw = np.frombuffer(zlib.decompressobj().decompress(data, 2 + 8 * (channels + units)), np.uint8)
    _, typical, step, codes, shifts = np.split(raw, np.cumsum([2, 4 * channels, 4 * channels, int(raw[0]) * units]))
    parts = (typical.view("<f4"), step.view("<f4"), codes.view("i1" if raw[0] == 1 else "<f4"))
    arrays = (*parts, shifts.view(f"<u{raw[1]}").astype(np.int32))
    return Summary(*(torch.tensor(part, device=device).view(1, channels, len(part) // channels) for part in arrays))
