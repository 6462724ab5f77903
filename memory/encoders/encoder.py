"""The encoder: it returns its whole trace (§2.1.1) and is its own decoder (§2.1.2)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from reconmem.memory.encoders.layers import ConvLayer, DenseLayer, TiedLayer
from reconmem.memory.encoders.statistics import Standardiser, Unchanged, Whitener

LARGEST_UNPOOLED_SIDE = 11
LARGEST_TOP_SIDE = 4
Traced = Literal["all", "tops", "none"]  # the layers that a trace keeps. A `glance` needs only the top of each branch
LayerTrace = tuple[Tensor, Tensor | None]  # one layer's units [batch, *shape] and, if it pools, its switches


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
    """The layers that encode one input: a picture [channel, row, column] or a vector [channel].

    Its `top` is the last layer that has places, if any has. That layer gives the embedding.
    """

    is_raw = False  # whether its trace is just its embedding, with nothing to decode
    learns = True  # to reconstruct the environment's observations
    has_layout = True  # whether the controller is shown all of its places, if it has any
    stored_as = torch.float32  # its units, in a bank
    centre: Tensor
    spread: Tensor

    def __init__(self, input_shape: tuple[int, ...], layers: Sequence[TiedLayer]) -> None:
        super().__init__()
        self.input_shape = input_shape
        self.layers = list(layers)
        self.layer = nn.ModuleList(layers)  # registers them; the plain list keeps their type
        maps = [index for index, layer in enumerate(layers) if len(layer.shape) > 1]
        with_places = [index for index in maps if math.prod(layers[index].shape[1:]) > 1]
        self.top = max(with_places or maps, default=len(layers) - 1)
        self.top_shape = layers[self.top].shape
        per_channel = (input_shape[0],) + (1,) * (len(input_shape) - 1)
        self.register_buffer("centre", torch.zeros(per_channel))
        self.register_buffer("spread", torch.ones(per_channel))

    @classmethod
    def for_shape(cls, shape: tuple[int, ...], top_channels: int = 32, vector_features: int | None = None) -> Branch:
        """Two dense layers for a vector. For a picture, convolutions that pool it down to a few places."""
        if len(shape) == 1:
            width = vector_features or (64 if shape[0] <= 64 else 128)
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
        values = samples.transpose(0, 1).flatten(1).float()  # [channel, value]
        centre = values.median(1, keepdim=True).values
        spread = (values - centre).abs().amax(1)
        self.centre.copy_(centre.view_as(self.centre))
        self.spread.copy_(spread.masked_fill(spread == 0, 1).view_as(self.spread))

    def normalise(self, raw: Tensor) -> Tensor:
        """Beyond the fitted range, values grow only logarithmically."""
        scaled = (raw - self.centre) / self.spread
        inside = scaled.clamp(-1, 1)
        return inside + scaled.sign() * (scaled - inside).abs().log1p()

    def embed(self, top: Tensor) -> Tensor:
        """Each channel's strongest response, wherever it was."""
        return top.flatten(2).max(2).values if top.dim() > 2 else top

    def develop(self, reconstruction: Tensor) -> Tensor:
        """Transposed filters keep no scale, so a reconstruction is brought to the range of real inputs."""
        return rescale(reconstruction)

    def perceive(self, signal: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """`forward`, for an input that was really seen, and may be seen again."""
        return self(signal)

    def forward(self, signal: Tensor, depth: int | None = None) -> tuple[list[Tensor], list[Tensor]]:
        """Return the units of every layer, or of the first `depth`, and every pooling layer's switches."""
        units, switches = [], []
        for layer in self.layers[:depth]:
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
        self.layers = layers = [layer for branch in branches for layer in branch.layers]
        self.layers_beside_tops = [
            layer for each in branches for layer in each.layers if layer is not each.layers[each.top]
        ]
        self.unit_counts = [math.prod(layer.shape) for layer in layers]
        self.switch_counts = [math.prod(layer.shape) for layer in layers if layer.pools]
        tops = [branch.top_shape for branch in branches]
        self.embedding_size = sum(shape[0] for shape in tops)
        self.top_counts = [math.prod(shape) for shape in tops]
        self.stored_as = min((branch.stored_as for branch in branches), key=lambda dtype: dtype.itemsize)
        self.map_shapes = [shape for shape in tops if len(shape) > 1]  # the top layers of pictures, then of sentences
        self.layout_shapes = [each.top_shape for each in branches if each.has_layout and len(each.top_shape) > 1]
        self.layout_size = sum(map(math.prod, self.layout_shapes))
        self.is_raw = all(branch.is_raw for branch in branches)
        self.seen_statistics = Unchanged() if self.is_raw else Whitener(self.embedding_size)
        self.layout_statistics = Standardiser(self.layout_size)
        self.recalled_statistics = Unchanged() if self.is_raw else Whitener(self.embedding_size)
        self.register_buffer("pretrained", torch.tensor(False))
        self.trainable = [name for name, parameter in self.named_parameters() if parameter.requires_grad]

    @contextmanager
    def thawed(self) -> Iterator[None]:
        """Let the weights that were trainable when it was built take a gradient, and freeze them afterwards."""
        for name in self.trainable:
            self.get_parameter(name).requires_grad_(True)
        try:
            self.train()
            yield
        finally:
            self.eval().requires_grad_(False)

    def adaptable(self) -> list[Tensor]:
        """All that further training may change."""
        statistics = (self.seen_statistics, self.layout_statistics, self.recalled_statistics)
        return [*map(self.get_parameter, self.trainable), *(part for each in statistics for part in each.buffers())]

    @classmethod
    def for_shapes(cls, shapes: Sequence[tuple[int, ...]], top_channels: int = 32) -> Encoder:
        return cls([Branch.for_shape(shape, top_channels) for shape in shapes])

    def forward(self, inputs: Sequence[Tensor], traced: Traced = "all") -> Percept:
        """§2.1.1. `inputs` holds one batch for each branch."""
        trace, embedding, layout = self.encode(self.normalise(inputs), seen=True, traced=traced)
        return Percept(trace, self.seen_statistics(embedding), self.layout_statistics(layout))

    def normalise(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [branch.normalise(raw) for branch, raw in zip(self.branches, inputs, strict=True)]

    def encode(self, signals: Sequence[Tensor], seen: bool = False, traced: Traced = "all") -> Percept:
        """Encode normalised inputs, leaving the features unstandardised."""
        units: list[Tensor] = []
        switches: list[Tensor] = []
        tops = []
        for branch, signal in zip(self.branches, signals, strict=True):
            branch_units, branch_switches = branch.perceive(signal) if seen else branch(signal)
            units += branch_units
            switches += branch_switches
            tops.append(branch_units[branch.top])
        units, switches = {"all": (units, switches), "tops": (tops, []), "none": ([], [])}[traced]
        trace = Trace(_unravel(units, like=tops[0]), _unravel(switches, like=tops[0]).int())
        maps = [top for top in tops if top.dim() > 2][: len(self.layout_shapes)]
        return Percept(trace, self._embed(tops), _unravel(maps, like=tops[0]))

    def split(self, trace: Trace) -> list[LayerTrace]:
        switches = iter(trace.switches.split(self.switch_counts, 1) if self.switch_counts else ())
        return [
            (units.unflatten(1, layer.shape), next(switches).unflatten(1, layer.shape) if layer.pools else None)
            for layer, units in zip(self.layers, trace.units.split(self.unit_counts, 1), strict=True)
        ]

    def join(self, parts: Sequence[LayerTrace]) -> Trace:
        units, switches = [part for part, _ in parts], [part for _, part in parts if part is not None]
        return Trace(_unravel(units, like=units[0]), _unravel(switches, like=units[0]).int())

    def decode(self, trace: Trace, key: Tensor) -> list[Tensor]:
        """§2.1.2 step 2: map the units that `key` [batch, unit] selects back to each branch's input space."""
        weighted = self.split(trace._replace(units=trace.units * key))  # (a) m_i × k_i
        reconstructions = []
        for branch in reversed(self.branches):
            above: Tensor | None = None
            for layer in reversed(branch.layers):
                units, switches = weighted.pop()
                if above is not None:
                    units = units + above  # (b) + r_{i+1}
                elif layer is not branch.layers[0] and not (units.requires_grad or is_exporting() or units.any()):
                    continue  # the key is shut up here
                above = layer.reverse(units, switches)  # (c), (d)
            assert above is not None
            reconstructions.append(above)
        return reconstructions[::-1]

    def develop(self, reconstructions: Sequence[Tensor]) -> list[Tensor]:
        return [branch.develop(each) for branch, each in zip(self.branches, reconstructions, strict=True)]

    def reencode(self, reconstructions: Sequence[Tensor]) -> Tensor:
        """§2.1.2 step 3: the unstandardised embedding [batch, feature] of a reconstruction."""
        pairs = zip(self.branches, self.develop(reconstructions), strict=True)
        return self._embed([branch(signal, branch.top + 1)[0][-1] for branch, signal in pairs])

    def _embed(self, tops: Sequence[Tensor]) -> Tensor:
        return torch.cat([branch.embed(top) for branch, top in zip(self.branches, tops, strict=True)], 1)

    @torch.no_grad()
    def relive(self, trace: Trace, key: Tensor) -> Percept:
        """The whole percept of a reconstruction, as if it had been seen."""
        again, embedding, layout = self.encode(self.develop(self.decode(trace, key)))
        return Percept(again, self.recalled_statistics(embedding), self.layout_statistics(layout))

    def recall(self, trace: Trace, key: Tensor) -> Tensor:
        """All of §2.1.2: the standardised embedding [batch, feature] of what `key` selects from `trace`."""
        embedding = self.reencode(self.decode(trace, key))
        if key.requires_grad:
            attended = self.attend(trace, key)
            embedding = embedding + (attended - attended.detach())  # the same value, with one more path for gradient
        return self.recalled_statistics(embedding)

    def attend(self, trace: Trace, key: Tensor) -> Tensor:
        """Each picture's top features, averaged over places by `key`."""
        return torch.cat([*map(_averaged, self.tops(trace.units), self.tops(key), strict=True)], 1)

    def attend_beside_tops(self, trace: Trace, key: Tensor) -> Tensor:
        """The same for each of the other layers."""
        parts = zip(self.layers, self.split(trace), self.split(trace._replace(units=key)), strict=True)
        means = [
            _averaged(units, weights) for layer, (units, _), (weights, _) in parts if layer in self.layers_beside_tops
        ]
        return _unravel(means, like=key)

    def tops(self, units: Tensor) -> list[Tensor]:
        """Each branch's top layer in `units` [batch, unit], as [batch, channel], with a place axis for a picture."""
        tops = zip(self.top_units(units), (branch.top_shape for branch in self.branches), strict=True)
        return [top.unflatten(1, (shape[0], -1)) if len(shape) > 1 else top for top, shape in tops]

    def top_units(self, units: Tensor) -> Sequence[Tensor]:
        """Each branch's [..., top unit], from the `units` of all layers or of the tops alone."""
        if units.shape[-1] == sum(self.top_counts):
            return units.split(self.top_counts, -1)
        layers = units.split(self.unit_counts, -1)
        starts = itertools.accumulate((len(branch.layers) for branch in self.branches), initial=0)
        return [layers[start + branch.top] for branch, start in zip(self.branches, starts, strict=False)]

    def only_tops(self, trace: Trace) -> Trace:
        return Trace(torch.cat(tuple(self.top_units(trace.units)), -1), trace.switches[..., :0])

    def feature_maps(self, trace: Trace) -> list[Tensor]:
        """Each picture's standardised top features [batch, channel, place], then each sentence's."""
        maps, count = [top for top in self.tops(trace.units) if top.dim() > 2], len(self.layout_shapes)
        layout = self.layout_statistics(_unravel(maps[:count], like=trace.units))
        parts = layout.split([math.prod(shape) for shape in self.layout_shapes], 1) if count else ()
        return [*(part.view_as(each) for part, each in zip(parts, maps, strict=False)), *maps[count:]]


def rescale(signal: Tensor) -> Tensor:
    """Scale each item of a batch to a peak of 1."""
    peak = signal.abs().amax(tuple(range(1, signal.dim())), keepdim=True)
    return signal / (peak + 1e-4)


def _averaged(features: Tensor, weights: Tensor) -> Tensor:
    """[batch, channel, ...] → [batch, channel]. A shut channel has no mean."""
    if features.dim() == 2:
        return features
    total = weights.flatten(2).sum(2)
    return (features * weights).flatten(2).sum(2) / (total + 1e-6) * (total > 0)


def _unravel(tensors: Sequence[Tensor], like: Tensor) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1) if tensors else like.new_zeros(len(like), 0)
