"""Bring the tensors of an earlier checkpoint format to today's, so that the agent acts as it did."""

import re

import torch
import torch.nn.functional as F

from reconmem.archive import Tensors

GROWN_IN_FORMAT_2 = re.compile(r"agent\.(.*addressing\.query\.2|key_code\.2|projections\.\d)\.(weight|bias)")


def migrated(version: int, tensors: Tensors, own_weights: Tensors) -> Tensors:
    """`own_weights` give today's shapes."""
    return _from_format_1(dict(tensors), own_weights) if version < 2 else tensors


def _from_format_1(tensors: Tensors, own_weights: Tensors) -> Tensors:
    """Format 2 adds the emphases, appends to the layers around a read, and quarters the layout that is seen."""
    for name, own in own_weights.items():
        if name.startswith("agent.emphases."):
            tensors.setdefault(f"policy/{name}", torch.zeros_like(own))
        stored = {f"policy/{name}": 4.0, f"optimizer/{name}/exp_avg": 1 / 4, f"optimizer/{name}/exp_avg_sq": 1 / 16}
        for key in stored.keys() & tensors.keys():
            if GROWN_IN_FORMAT_2.fullmatch(name):
                growth = [max(new - old, 0) for old, new in zip(tensors[key].shape, own.shape, strict=True)]
                tensors[key] = F.pad(tensors[key], [side for added in reversed(growth) for side in (0, added)])
            elif name == "agent.sight.weight":
                is_layout = torch.arange(tensors[key].shape[1]) >= len(
                    own_weights["agent.encoder.seen_statistics.mean"]
                )
                tensors[key] = tensors[key].where(~is_layout, stored[key] * tensors[key])
    return tensors
