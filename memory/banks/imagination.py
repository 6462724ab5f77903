"""Compose parts of several memories into something that was never seen (§5)."""

import torch
from torch import Tensor

from reconmem.memory.encoders.encoder import Encoder, Trace

FAINTEST = 1e-4  # dividing by a weaker key would blow up its gradient


def compose(encoder: Encoder, parts: Trace, keys: Tensor) -> tuple[Trace, Tensor]:
    """One trace and its key, from `parts` and `keys` that are all [batch, part, ...].

    Each unit is the mean of the parts' units, weighted by their keys. Its switch is that of the part with most weight.
    """
    key = keys.sum(1)
    units = (keys * parts.units).sum(1) / key.where(key > FAINTEST, 1)
    pooled = [layer for layer, own in zip(keys.split(encoder.unit_counts, 2), encoder.layers, strict=True) if own.pools]
    if not pooled:
        return Trace(units, parts.switches[:, 0]), key
    strongest = torch.cat(pooled, 2).max(1, keepdim=True).indices
    return Trace(units, parts.switches.gather(1, strongest).squeeze(1)), key
