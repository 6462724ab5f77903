"""Bring a checkpoint of an earlier format to today's, so that the agent acts as it did."""

import re
from typing import Any

import torch
import torch.nn.functional as F

from reconmem.archive import Tensors

GROWN_IN_FORMAT_2 = re.compile(r"agent\.(.*addressing\.query\.2|key_code\.2|projections\.\d)\.(weight|bias)")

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


def migrated_description(description: dict[str, Any]) -> dict[str, Any]:
    """With every setting spelled out. Format 1 had only Adam."""
    training = FORMAT_4_TRAINING | {"muon": description["version"] > 1} | description["settings"]
    return description | {"policy_kwargs": FORMAT_4_NETWORK | description["policy_kwargs"], "settings": training}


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
