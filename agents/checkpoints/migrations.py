"""Bring a checkpoint of an earlier format to today's, so that the agent acts as it did."""

import re
from typing import Any

import torch
import torch.nn.functional as F

from reconmem.archive import Tensors, prefixed

Values = dict[str, Any]

GROWN_IN_FORMAT_2 = re.compile(r"agent\.(.*addressing\.query\.2|key_code\.2|projections\.\d)\.(weight|bias)")
GROWN_IN_FORMAT_6 = re.compile(r"agent\.hindsight\.weight|task_network\.(networks\.\d+\.)?last\.(weight|bias)")
ADDED_IN_FORMAT_5 = re.compile(
    r"critic\.(by_time|latest)|agent\.(hindsight\.weight|change\.\w+|encoder\.(gain|reward_\w+)|working\._extra_state)"
)
GONE = {
    *("recency", "follows_reads", "tallies", "routine", "skip_rate", "release_usefulness", "max_warmup_steps"),
    *("head_ent_coef", "barrier_coef"),
}

# What a setting was before it existed, or when it was left out. These never follow the present defaults.
FORMAT_4_NETWORK: dict[str, Any] = {
    "width": 64, "working_capacity": 64, "reconstructive_capacity": 16, "recalled": 2, "resemblance": 7.0,
    "recency": 1.0, "max_operations": 2, "sees_layout": True, "keeps_layout": False, "keeps_motion": False,
    "follows_reads": False, "tallies": False, "without": (), "top_channels": 32, "vector_features": None,
    "channels": "auto", "encoder": "learned", "weights": None, "encoder_depth": None, "trace_cache": 0,
    "key": "factorised", "key_layers": (), "key_density": 1.0, "selection": "content", "eviction": "redundant",
    "persistent": False, "writes_back": False, "imagines": False, "checks_fidelity": False, "consolidate_after": None,
    "kept_share": 0.25, "bits": 4, "distil": False, "task_networks": 1, "feeds_back": False, "ntm_rows": 32,
    "ntm_columns": 20, "ntm_heads": 1, "ntm_controller": "lstm", "ntm_addressing": "full",
}  # fmt: skip
FORMAT_4_TRAINING: dict[str, Any] = {
    "n_envs": 64, "n_steps": None, "gradient_window": 16, "batch_size": 512, "n_epochs": 2, "learning_rate": 1.5e-3,
    "muon": True, "anneal": False, "gamma": None, "gae_lambda": None, "clip_range": 0.2, "clip_range_vf": None,
    "normalize_advantage": True, "ent_coef": None, "head_ent_coef": 0.01, "barrier_coef": 0.003, "vf_coef": 0.1,
    "max_grad_norm": 1.0, "target_kl": None, "bootstrap_truncation": True, "operation_cost": 0.2,
    "routine": ("reconstructive", "working"), "skip_rate": 0.15, "release_usefulness": 0.4, "max_warmup_steps": None,
    "pretrain_steps": 8192, "pretrain_updates": 400, "encoder_updates": 0,
}  # fmt: skip


def settings_from_format_4(network: Values, training: Values) -> tuple[Values, Values]:
    """To those of format 5 that build the same network. Those of the warm-up have no successor."""
    network, training = FORMAT_4_NETWORK | network, FORMAT_4_TRAINING | training
    legacy = ["wiring", *(option for option in ("follows_reads", "tallies") if network[option])]
    network |= {"legacy": legacy, "layers": 2, "carries_reads": True}
    for name, usual in (("gamma", 0.99), ("gae_lambda", 0.8)):  # they once followed the length of the episodes
        training[name] = usual if training[name] is None else training[name]
    training["operation_cost"] /= 20  # in its new unit, the default is a twentieth of the old one
    for name in GONE:
        (network if name in network else training).pop(name)
    return network, training


def settings_from_format_5(network: Values, training: Values) -> tuple[Values, Values]:
    """Its encoders had no strides, and were frozen."""
    legacy = network.get("legacy", [])
    legacy = [*legacy, "full_size"] if isinstance(legacy, list | tuple) else legacy  # anything else is refused later
    return network | {"legacy": legacy}, {
        "gae_lambda": 0.7,
        "pretrain_updates": 400,
        "trains_encoder": False,
    } | training


def migrated_description(description: Values) -> Values:
    version, network, training = description["version"], description["policy_kwargs"], description["settings"]
    if version < 5:
        network, training = settings_from_format_4(network, {"muon": version > 1} | training)  # format 1 had only Adam
        description = description | {"pace": {}, "withholding": {}}
    if version < 6:
        network, training = settings_from_format_5(network, training)
        description = description | {"extractor": {}}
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
