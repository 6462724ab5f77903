"""Unit keys, which say what part of a trace to reconstruct (§2.1.2 step 1, §2.2.3)."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.errors import check_range
from reconmem.memory.encoders.encoder import Branch, Encoder, Trace, rescale
from reconmem.memory.encoders.statistics import RunningStandardiser

WHERE_SIZE = 0.4  # a root mean square. Any louder, where a key fell drowns what it found


class Recall(NamedTuple):
    features: Tensor  # [batch, recall_size]: the embedding of what was reconstructed, then where in each picture it was
    code: Tensor  # [batch, code_size], of the key that was used
    gain: Tensor  # [batch, feature], what decoding, or the other layers, added to a `glance`


class UnitKey(nn.Module, ABC):
    """A controller's request, aimed at one trace, is a code. The code expands into a key over all of the units.

    Any key can be limited to `layers`, counted from 0 over all branches, and to the top `density` of each layer.
    One that never `decodes` is the rival to reconstruction: it returns each layer's units, averaged by the key.
    """

    code_size: int
    request_size: int
    recall_size: int
    glances = False  # whether a recall can be replayed from its `gain`, with no decoding
    takes_cue = False  # whether `aim` needs the units of another memory
    levels_places = True  # whether `where` is as loud for a faint preference as for a sharp one
    opened: Tensor

    def __init__(
        self, encoder: Encoder, layers: Sequence[int] = (), density: float = 1.0, decodes: bool = True
    ) -> None:
        super().__init__()
        for layer in layers:
            check_range("a key's layer", layer, 0, len(encoder.layers) - 1, whole=True)
        self.unit_counts, self.layers, self.density = encoder.unit_counts, layers, density
        self.code_size = self.request_size = sum(self.unit_counts)
        self.recall_size = self.gain_size = encoder.embedding_size
        self.attended = None
        if not decodes:
            self.gain_size = sum(layer.shape[0] for layer in encoder.layers_beside_tops)
            self.recall_size += self.gain_size
            self.attended = RunningStandardiser(self.recall_size)
        opened = [torch.full((count,), float(index in layers)) for index, count in enumerate(self.unit_counts)]
        self.register_buffer("opened", torch.cat(opened), persistent=False)

    @abstractmethod
    def expand(self, code: Tensor) -> Tensor:
        """[batch, code] → [batch, unit]"""

    def aim(self, request: Tensor, encoder: Encoder, trace: Trace, cue: Tensor | None) -> Tensor:
        return request

    def seeking(self, request: Tensor, embedding: Tensor) -> Tensor:
        """`request`, drawn also to the places that are like `embedding` [batch, feature], if it can be."""
        return request

    def where(self, code: Tensor) -> list[Tensor]:
        """Features [batch, ...] that tell the controller where the key fell."""
        return []

    def barrier(self, code: Tensor) -> Tensor:
        """A penalty [batch] that keeps the key able to learn."""
        return code.new_zeros(len(code))

    def forward(self, code: Tensor) -> Tensor:
        key = self.expand(code)
        if self.density < 1:  # gradient still reaches the units that are left out, or they could never come back
            layers = key.detach().split(self.unit_counts, 1)
            key = key + (torch.cat([strongest(layer, self.density) for layer in layers], 1) - key.detach())
        return key * self.opened if self.layers else key

    def glance(self, code: Tensor, key: Callable[[], Tensor], encoder: Encoder, trace: Trace) -> Tensor:
        """A linear stand-in [batch, feature] for a recall.

        Re-encoding keeps only the strongest responses, so its own gradient says nothing about a place that the key
        now neglects. This one's does.
        """
        return encoder.attend(trace, key())

    def recall(
        self, encoder: Encoder, trace: Trace, request: Tensor, cue: Tensor | None = None, gain: Tensor | None = None
    ) -> Recall:
        """§2.1.2 for `request` [batch, request]. Given the `gain` that it had before, it need not decode again."""
        code = self.aim(request, encoder, trace, cue)
        key = functools.cache(lambda: self(code))  # costly, and a replay may not need it
        glance = self.glance(code, key, encoder, trace)
        if self.attended:
            gain = encoder.attend_beside_tops(trace, key()) if gain is None else gain
            return Recall(torch.cat([self.attended(torch.cat([glance, gain], 1)), *self.where(code)], 1), code, gain)
        if gain is None:
            gain = encoder.reencode(encoder.decode(trace, key())) - glance.detach()
        return Recall(torch.cat([encoder.recalled_statistics(glance + gain), *self.where(code)], 1), code, gain)


class DenseKey(UnitKey):
    """The paper's own: key = sigmoid(code), with an output of the controller for every unit."""

    def expand(self, code: Tensor) -> Tensor:
        return code.sigmoid()


class FactorisedKey(UnitKey):
    """key[layer, channel, row, column] = sigmoid(gate[layer, channel]) × softmax(places)[row, column]

    A picture's places are the cells of its top feature map; a unit of a lower layer belongs to the cell above it.
    The code holds every gate, then each picture's places.

    A request is a code, then the top features to seek in each picture. Places that have them gain attention, so a
    request can ask "where was the red thing?" as well as "what was at this place?".
    """

    gate_of_unit: Tensor
    place_of_unit: Tensor

    def __init__(
        self, encoder: Encoder, layers: Sequence[int] = (), density: float = 1.0, decodes: bool = True
    ) -> None:
        super().__init__(encoder, layers, density, decodes)
        self.place_counts = [math.prod(branch.top_shape[1:]) for branch in encoder.branches]  # a vector has one place
        self.pictures = [index for index, branch in enumerate(encoder.branches) if len(branch.top_shape) > 1]
        self.gates, gate_of_unit = 0, []
        for channels, *size in (layer.shape for layer in encoder.layers):
            gate_of_unit.append(self.gates + torch.arange(channels).repeat_interleave(math.prod(size)))
            self.gates += channels
        place_of_unit = []
        for index, branch in enumerate(encoder.branches):
            place_of_unit.append(sum(self.place_counts[:index]) + _places(branch))
            placeless = sum(layer.shape[0] for layer in branch.layers[branch.top + 1 :])
            place_of_unit.append(torch.full((placeless,), sum(self.place_counts)))
        self.code_size = self.gates + sum(self.place_counts)
        self.request_sizes = [self.code_size, *(shape[0] for shape in encoder.map_shapes)]
        self.request_size = sum(self.request_sizes)
        self.glances = density == 1 and not (layers or self.takes_cue)
        self.recall_size += sum(self.place_counts[index] for index in self.pictures)
        self.register_buffer("gate_of_unit", torch.cat(gate_of_unit), persistent=False)
        self.register_buffer("place_of_unit", torch.cat(place_of_unit), persistent=False)

    def aim(self, request: Tensor, encoder: Encoder, trace: Trace, cue: Tensor | None) -> Tensor:
        """The code, with sought · features[place] / √channels added to each place's logit."""
        code, *sought = request.split(self.request_sizes, 1)
        gates, *logits = code.split([self.gates, *self.place_counts], 1)
        for index, wanted, features in zip(self.pictures, sought, encoder.feature_maps(trace), strict=True):
            logits[index] = logits[index] + (wanted.unsqueeze(1) @ features).squeeze(1) / math.sqrt(wanted.shape[1])
        return torch.cat([gates, *logits], 1)

    def seeking(self, request: Tensor, embedding: Tensor) -> Tensor:
        code_size, *channels = self.request_sizes
        return request + F.pad(embedding[:, : sum(channels)], (code_size, 0))  # pictures come first in an embedding

    def expand(self, code: Tensor) -> Tensor:
        gates, rows = code[:, : self.gates].sigmoid(), len(code)
        nowhere = code.new_zeros(rows, 1)  # layers above the top map have no place, and would swamp those that do
        places = torch.cat([*self.places(code), nowhere], 1)
        by_gate = gates.gather(1, self.gate_of_unit.expand(rows, -1))
        return by_gate * places.gather(1, self.place_of_unit.expand(rows, -1))

    def glance(self, code: Tensor, key: Callable[[], Tensor], encoder: Encoder, trace: Trace) -> Tensor:
        """The gates cancel out of a weighted mean, so a key with no limits need not be expanded."""
        if not self.glances:
            return super().glance(code, key, encoder, trace)
        pairs = zip(encoder.tops(trace.units), self.places(code), strict=True)
        return torch.cat([(top * places.unsqueeze(1)).sum(2) if top.dim() > 2 else top for top, places in pairs], 1)

    def places(self, code: Tensor) -> list[Tensor]:
        """Each branch's attention [batch, place]."""
        return [logits.softmax(1) for logits in self._place_logits(code)]

    def where(self, code: Tensor) -> list[Tensor]:
        places = self.places(code)
        where = [math.sqrt(self.place_counts[index]) * places[index] for index in self.pictures]
        where = [part - part.mean(1, keepdim=True) for part in where]  # 0 if even; deviation about 1 if sharp
        if not self.levels_places:
            return where
        return [WHERE_SIZE * F.rms_norm(part, part.shape[1:], eps=1e-4) for part in where]

    def barrier(self, code: Tensor) -> Tensor:
        """−mean log(attention × places) for each row: 0 when attention is even, and growing as it sharpens.

        A place with no attention gets no gradient, so this spreads a key out again unless reward holds it sharp.
        """
        parts = self._place_logits(code)
        return torch.stack([-part.log_softmax(1).mean(1) - math.log(part.shape[1]) for part in parts]).sum(0)

    def _place_logits(self, code: Tensor) -> tuple[Tensor, ...]:
        return code[:, self.gates : self.request_sizes[0]].split(self.place_counts, 1)


class CachedKey(FactorisedKey):
    """A factorised key over only the units that fired in another memory, the cue. Their pattern ends the code."""

    takes_cue = True

    def __init__(
        self, encoder: Encoder, layers: Sequence[int] = (), density: float = 1.0, decodes: bool = True
    ) -> None:
        super().__init__(encoder, layers, density, decodes)
        self.code_size += sum(self.unit_counts)

    def aim(self, request: Tensor, encoder: Encoder, trace: Trace, cue: Tensor | None) -> Tensor:
        assert cue is not None
        return torch.cat([super().aim(request, encoder, trace, cue), pattern(cue, self.unit_counts)], 1)

    def expand(self, code: Tensor) -> Tensor:
        return super().expand(code) * code[:, self.request_sizes[0] :]


KEYS: dict[str, type[UnitKey]] = {"factorised": FactorisedKey, "dense": DenseKey, "cached": CachedKey}


def pattern(units: Tensor, unit_counts: list[int]) -> Tensor:
    """A memory's `units` [batch, unit] as a key: each layer is scaled to a peak of 1."""
    return torch.cat([rescale(layer.relu()) for layer in units.split(unit_counts, 1)], 1)


def strongest(values: Tensor, share: float) -> Tensor:
    """`values` [batch, value] with all but the largest `share` of each row, by magnitude, set to 0."""
    kept = values.abs().topk(math.ceil(share * values.shape[1]), 1, sorted=False).indices
    return torch.zeros_like(values).scatter_(1, kept, values.gather(1, kept))


def _places(branch: Branch) -> Tensor:
    """The cell of the top map that each unit lies under, up to and including that map."""
    places, grids = torch.arange(math.prod(branch.top_shape[1:])).view(branch.top_shape[1:]), []
    for channels, *size in (layer.shape for layer in branch.layers[branch.top :: -1]):
        for axis, (side, above) in enumerate(zip(size, places.shape, strict=True)):
            stride = max(1, int(side / above + 0.5))
            places = places.index_select(axis, (torch.arange(side) // stride).clamp(max=above - 1))
        grids.append(places.flatten().repeat(channels))
    return torch.cat(grids[::-1])
