"""Unit keys, which say what part of a trace to reconstruct (§2.1.2 step 1)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from reconmem.memory.encoder import Encoder, Trace


class Recall(NamedTuple):
    features: Tensor  # [batch, recall_size]: the embedding of what was reconstructed, then where in each picture it was
    code: Tensor  # [batch, code_size], of the key that was used


class FactorisedKey(nn.Module):
    """Expands a short code into a key over all of a trace's units.

    key[layer, channel, row, column] = sigmoid(gate[layer, channel]) × softmax(places)[row, column]

    A picture's places are the cells of its top feature map; a unit of a lower layer belongs to the cell above it.
    The code holds every gate, then each picture's places.

    A request is a code, then the top features to seek in each picture. Places that have them gain attention, so a
    request can ask "where was the red thing?" as well as "what was at this place?".
    """

    gate_of_unit: Tensor
    place_of_unit: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.gates = 0
        self.place_counts: list[int] = []  # a vector has a single place
        gate_of_unit, place_of_unit = [], []
        for branch in encoder.branches:
            top = branch.layers[-1].shape[1:]
            places = sum(self.place_counts) + torch.arange(math.prod(top)).view(top)
            self.place_counts.append(places.numel())
            grids = []
            for layer in reversed(branch.layers):
                channels, *size = layer.shape
                places = places[tuple(slice(side) for side in size)]
                grids.append(places.flatten().repeat(channels))
                if layer.pools:
                    places = places.repeat_interleave(2, 0).repeat_interleave(2, 1)
            place_of_unit += grids[::-1]
            for layer in branch.layers:
                channels, *size = layer.shape
                gate_of_unit.append(self.gates + torch.arange(channels).repeat_interleave(math.prod(size)))
                self.gates += channels
        self.code_size = self.gates + sum(self.place_counts)
        tops = [branch.layers[-1].shape for branch in encoder.branches]
        self.pictures = [index for index, top in enumerate(tops) if len(top) > 1]
        self.request_sizes = [self.code_size, *(tops[index][0] for index in self.pictures)]
        self.recall_size = encoder.embedding_size + sum(self.place_counts[index] for index in self.pictures)
        self.register_buffer("gate_of_unit", torch.cat(gate_of_unit), persistent=False)
        self.register_buffer("place_of_unit", torch.cat(place_of_unit), persistent=False)

    def recall(self, encoder: Encoder, trace: Trace, request: Tensor) -> Recall:
        """§2.1.2 for `request` [batch, request]."""
        code = self.aim(request, encoder.feature_maps(trace))
        places = self.places(code)
        where = [math.sqrt(self.place_counts[index]) * places[index] for index in self.pictures]
        where = [part - part.mean(1, keepdim=True) for part in where]  # 0 if even; deviation about 1 if sharp
        return Recall(torch.cat([encoder.recall(trace, self(code)), *where], 1), code)

    def aim(self, request: Tensor, feature_maps: list[Tensor]) -> Tensor:
        """The code, with sought · features[place] / √channels added to each place's logit."""
        code, *sought = request.split(self.request_sizes, 1)
        gates, *logits = code.split([self.gates, *self.place_counts], 1)
        for index, wanted, features in zip(self.pictures, sought, feature_maps, strict=True):
            logits[index] = logits[index] + (wanted.unsqueeze(1) @ features).squeeze(1) / math.sqrt(wanted.shape[1])
        return torch.cat([gates, *logits], 1)

    def places(self, code: Tensor) -> list[Tensor]:
        """Each branch's attention [batch, place]."""
        return [logits.softmax(1) for logits in code[:, self.gates :].split(self.place_counts, 1)]

    def barrier(self, code: Tensor) -> Tensor:
        """−mean log(attention × places) for each row: 0 when attention is even, and growing as it sharpens.

        A place with no attention gets no gradient, so this spreads a key out again unless reward holds it sharp.
        """
        logits = code[:, self.gates :].split(self.place_counts, 1)
        return torch.stack([-part.log_softmax(1).mean(1) - math.log(part.shape[1]) for part in logits]).sum(0)

    def forward(self, code: Tensor) -> Tensor:
        """[batch, code] → [batch, unit]"""
        gates = code[:, : self.gates].sigmoid()
        places = torch.cat(self.places(code), 1)
        rows = len(code)
        return gates.gather(1, self.gate_of_unit.expand(rows, -1)) * places.gather(
            1, self.place_of_unit.expand(rows, -1)
        )
