"""Bring a checkpoint of an earlier format to today's, so that the agent acts as it did."""

import re

import torch
import torch.nn.functional as F

from reconmem.agents.settings.migrations import Values, migrated_settings
from reconmem.archive import Tensors, prefixed

GROWN_IN_FORMAT_2 = re.compile(r"agent\.(.*addressing\.query\.2|key_code\.2|projections\.\d)\.(weight|bias)")
GROWN_IN_FORMAT_6 = re.compile(r"agent\.hindsight\.weight|task_network\.(networks\.\d+\.)?last\.(weight|bias)")
ADDED_IN_FORMAT_5 = re.compile(
    r"critic\.(by_time|latest)|agent\.(hindsight\.weight|change\.\w+|encoder\.(gain|reward_\w+)|working\._extra_state)"
)


def migrated_description(description: Values) -> Values:
    version, network, training = description["version"], description["policy_kwargs"], description["settings"]
    if version < 5:
        training = {"muon": version > 1} | training  # format 1 had only Adam
        description = description | {"pace": {}, "withholding": {}}
    if version < 6:
        description = description | {"extractor": {}}
    if version < 7:
        extractor = description["extractor"]
        description = description | {"horizon": {}, "extractor": extractor and extractor | {"is_encoder": False}}
    network, training = migrated_settings(version, network, training)
    return description | {"policy_kwargs": network, "settings": training}


def migrated_tensors(version: int, tensors: Tensors, own_weights: Tensors) -> Tensors:
    """`own_weights` give today's shapes, and the first values of statistics."""
    if version < 2:
        tensors = _from_format_1(dict(tensors), own_weights)
    if version < 5:
        tensors = _from_format_4(tensors, own_weights)
    # Format 6 appends inputs and votes for the features that belong to an action, and for its neighbours.
    return _grown(tensors, own_weights, GROWN_IN_FORMAT_6) if version < 6 else tensors


def _grown(tensors: Tensors, own_weights: Tensors, pattern: re.Pattern[str]) -> Tensors:
    """With zeros appended to the weights that match `pattern`, and to their moments."""
    tensors = dict(tensors)
    for name, own in own_weights.items():
        keys = {f"policy/{name}", f"optimizer/{name}/exp_avg", f"optimizer/{name}/exp_avg_sq"}
        for key in keys & tensors.keys() if pattern.fullmatch(name) else ():
            growth = [max(new - old, 0) for old, new in zip(tensors[key].shape, own.shape, strict=True)]
            padding = [side for added in reversed(growth) for side in (0, added)]
            tensors[key] = F.pad(tensors[key].to(own.device), padding)  # which may be `meta`, to check its shape
    return tensors


def _from_format_4(tensors: Tensors, own_weights: Tensors) -> Tensors:
    """Format 5 numbers the controller's layers, and adds the last action and reward, which start with no weight."""
    renamed = {}
    for name, tensor in tensors.items():
        new = name.replace("agent.controller.lower.", "agent.controller.cell.0.")
        new = new.replace("agent.controller.upper.", "agent.controller.cell.1.")
        renamed[new if new.split("/")[:2][-1] in own_weights else name] = tensor  # a custom agent keeps its own names
    added = {name: own for name, own in own_weights.items() if ADDED_IN_FORMAT_5.fullmatch(name)}
    added["agent.hindsight.weight"] = torch.zeros_like(added["agent.hindsight.weight"])
    return prefixed("policy", added) | renamed


def _from_format_1(tensors: Tensors, own_weights: Tensors) -> Tensors:
    """Format 2 adds the emphases, appends to the layers around a read, and quarters the layout that is seen."""
    for name, own in own_weights.items():
        if name.startswith("agent.emphases."):
            tensors.setdefault(f"policy/{name}", torch.zeros_like(own))
        stored = {f"policy/{name}": 4.0, f"optimizer/{name}/exp_avg": 1 / 4, f"optimizer/{name}/exp_avg_sq": 1 / 16}
        for key in stored.keys() & tensors.keys():
            if name == "agent.sight.weight":
                embedding_size = len(own_weights["agent.encoder.seen_statistics.mean"])
                is_layout = torch.arange(tensors[key].shape[1]) >= embedding_size
                tensors[key] = tensors[key].where(~is_layout, stored[key] * tensors[key])
    return _grown(tensors, own_weights, GROWN_IN_FORMAT_2)
