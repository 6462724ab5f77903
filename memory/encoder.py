"""The encoder: it returns its whole trace (§2.1.1) and is its own decoder (§2.1.2)."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.memory.layers import ConvLayer, DenseLayer, TiedLayer
from reconmem.memory.statistics import Standardiser, Whitener

LARGEST_UNPOOLED_SIDE = 11
LARGEST_TOP_SIDE = 4


class Trace(NamedTuple):
    """What one forward pass leaves behind, unravelled over all layers."""

    units: Tensor  # [batch, unit]
    switches: Tensor  # [batch, pooled unit], int32


class Percept(NamedTuple):
    """An encoded observation."""

    trace: Trace
    embedding: Tensor  # [batch, feature], standardised; says what is in a picture but not where
    layout: Tensor  # [batch, top unit], the standardised top feature maps of the pictures, which do say where


class Branch(nn.Module):
    """The layers that encode one input: a picture [channel, row, column] or a vector [channel]."""

    centre: Tensor
    spread: Tensor

    def __init__(self, input_shape: tuple[int, ...], layers: Sequence[TiedLayer]) -> None:
        super().__init__()
        self.input_shape = input_shape
        self.layers = list(layers)
        self.layer = nn.ModuleList(layers)  # registers them; the plain list keeps their type
        per_channel = (input_shape[0],) + (1,) * (len(input_shape) - 1)
        self.register_buffer("centre", torch.zeros(per_channel))
        self.register_buffer("spread", torch.ones(per_channel))

    @classmethod
    def for_shape(cls, shape: tuple[int, ...], top_channels: int = 32) -> "Branch":
        """Two dense layers for a vector. For a picture, convolutions that pool it down to a few places."""
        if len(shape) == 1:
            width = 64 if shape[0] <= 64 else 128
            return cls(shape, [DenseLayer(shape[0], width), DenseLayer(width, width)])
        side = max(shape[1:])
        pools = side > LARGEST_UNPOOLED_SIDE
        depth = math.ceil(math.log2(side / LARGEST_TOP_SIDE)) if pools else 2
        layers: list[TiedLayer] = []
        lower_channels = (min(32, (8 if depth > 2 else 16) * 2**level) for level in range(depth - 1))
        for channels in (*lower_channels, top_channels):
            layers.append(ConvLayer(layers[-1].shape if layers else shape, channels, pools))
        return cls(shape, layers)

    def fit_input(self, samples: Tensor) -> None:
        """Make each channel's commonest level 0, as a picture's background is, and its range about ±1."""
        values = samples.transpose(0, 1).flatten(1)  # [channel, value]
        centre = values.median(1, keepdim=True).values
        spread = (values - centre).abs().amax(1)
        self.centre.copy_(centre.view_as(self.centre))
        self.spread.copy_(spread.masked_fill(spread == 0, 1).view_as(self.spread))

    def normalise(self, raw: Tensor) -> Tensor:
        """Beyond the fitted range, values grow only logarithmically."""
        scaled = (raw - self.centre) / self.spread
        inside = scaled.clamp(-1, 1)
        return inside + scaled.sign() * (scaled - inside).abs().log1p()

    def forward(self, signal: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return every layer's units, and every pooling layer's switches."""
        units, switches = [], []
        for layer in self.layers:
            signal, where = layer(signal)
            units.append(signal)
            if where is not None:
                switches.append(where)
        return units, switches


class Encoder(nn.Module):
    """One `Branch` for each part of an observation, with their traces and embeddings joined end to end."""

    pretrained: Tensor  # a flag, kept with the weights

    def __init__(self, branches: Sequence[Branch]) -> None:
        super().__init__()
        self.branches = list(branches)
        self.branch = nn.ModuleList(branches)  # registers them; the plain list keeps their type
        layers = [layer for branch in branches for layer in branch.layers]
        self.unit_counts = [math.prod(layer.shape) for layer in layers]
        self.switch_counts = [math.prod(layer.shape) for layer in layers if layer.pools]
        tops = [branch.layers[-1].shape for branch in branches]
        self.embedding_size = sum(shape[0] for shape in tops)
        self.map_shapes = [shape for shape in tops if len(shape) > 1]  # the pictures' top layers
        self.layout_size = sum(map(math.prod, self.map_shapes))
        self.seen_statistics = Whitener(self.embedding_size)
        self.layout_statistics = Standardiser(self.layout_size)
        self.recalled_statistics = Whitener(self.embedding_size)
        self.register_buffer("pretrained", torch.tensor(False))

    @classmethod
    def for_shapes(cls, shapes: Sequence[tuple[int, ...]], top_channels: int = 32) -> "Encoder":
        return cls([Branch.for_shape(shape, top_channels) for shape in shapes])

    def forward(self, inputs: Sequence[Tensor]) -> Percept:
        """§2.1.1. `inputs` holds one batch for each branch."""
        trace, embedding, layout = self.encode(self.normalise(inputs))
        return Percept(trace, self.seen_statistics(embedding), self.layout_statistics(layout))

    def normalise(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [branch.normalise(raw) for branch, raw in zip(self.branches, inputs, strict=True)]

    def encode(self, signals: Sequence[Tensor]) -> Percept:
        """Encode normalised inputs, leaving the features unstandardised."""
        units, switches, tops = [], [], []
        for branch, signal in zip(self.branches, signals, strict=True):
            branch_units, branch_switches = branch(signal)
            units += branch_units
            switches += branch_switches
            tops.append(branch_units[-1])
        trace = Trace(_unravel(units, like=tops[0]), _unravel(switches, like=tops[0]).int())
        return Percept(trace, _embed(tops), _unravel([top for top in tops if top.dim() > 2], like=tops[0]))

    def decode(self, trace: Trace, key: Tensor) -> list[Tensor]:
        """§2.1.2 step 2: map the units that `key` [batch, unit] selects back to each branch's input space."""
        weighted = list((trace.units * key).split(self.unit_counts, 1))  # (a) m_i × k_i
        switches = list(trace.switches.split(self.switch_counts, 1)) if self.switch_counts else []
        reconstructions = []
        for branch in reversed(self.branches):
            above: Tensor | None = None
            for layer in reversed(branch.layers):
                units = weighted.pop().unflatten(1, layer.shape)
                if above is not None:
                    units = units + above  # (b) + r_{i+1}
                above = layer.reverse(units, switches.pop().view_as(units) if layer.pools else None)  # (c), (d)
            assert above is not None
            reconstructions.append(above)
        return reconstructions[::-1]

    def reencode(self, reconstructions: Sequence[Tensor]) -> Tensor:
        """§2.1.2 step 3: the unstandardised embedding [batch, feature] of a reconstruction.

        Transposed filters keep no scale, so each reconstruction is first brought to the range of real inputs.
        """
        pairs = zip(self.branches, reconstructions, strict=True)
        return _embed([branch(rescale(reconstruction))[0][-1] for branch, reconstruction in pairs])

    def recall(self, trace: Trace, key: Tensor) -> Tensor:
        """All of §2.1.2: the standardised embedding [batch, feature] of what `key` selects from `trace`."""
        embedding = self.reencode(self.decode(trace, key))
        if key.requires_grad:
            attended = self.attend(trace, key)
            embedding = embedding + (attended - attended.detach())  # the same value, with one more path for gradient
        return self.recalled_statistics(embedding)

    def attend(self, trace: Trace, key: Tensor) -> Tensor:
        """A linear stand-in for a recall: each picture's top features, averaged over places by `key`.

        Re-encoding keeps only the strongest responses, so its own gradient says nothing about a place that the key
        now neglects. This one does.
        """
        means = []
        for features, weights in zip(self.tops(trace.units), self.tops(key), strict=True):
            is_picture = features.dim() > 2
            means.append((features * weights).sum(2) / (weights.sum(2) + 1e-6) if is_picture else features)
        return torch.cat(means, 1)

    def tops(self, units: Tensor) -> list[Tensor]:
        """Each branch's top layer in `units` [batch, unit], as [batch, channel], with a place axis for a picture."""
        layers = units.split(self.unit_counts, 1)
        ends = itertools.accumulate(len(branch.layers) for branch in self.branches)
        tops = [(layers[end - 1], branch.layers[-1].shape) for branch, end in zip(self.branches, ends, strict=True)]
        return [top.unflatten(1, (shape[0], -1)) if len(shape) > 1 else top for top, shape in tops]

    def feature_maps(self, trace: Trace) -> list[Tensor]:
        """Each picture's standardised top features [batch, channel, place]."""
        maps = [top for top in self.tops(trace.units) if top.dim() > 2]
        layout = self.layout_statistics(_unravel(maps, like=trace.units))
        parts = layout.split([math.prod(each.shape[1:]) for each in maps], 1) if maps else ()
        return [part.view_as(each) for part, each in zip(parts, maps, strict=True)]


def rescale(signal: Tensor) -> Tensor:
    """Scale each item of a batch to a peak of 1."""
    peak = signal.abs().amax(tuple(range(1, signal.dim())), keepdim=True)
    return signal / (peak + 1e-4)


def _embed(tops: Sequence[Tensor]) -> Tensor:
    """Each top layer's strongest response in each channel, wherever it was."""
    return torch.cat([top.flatten(2).max(2).values if top.dim() > 2 else top for top in tops], 1)


def _unravel(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1) if tensors else like.new_zeros(len(like), 0)
