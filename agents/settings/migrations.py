"""Bring the settings of an earlier format to today's, for checkpoints and for configuration files."""

from collections.abc import Callable
from typing import Any

Values = dict[str, Any]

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
    usual = {"gae_lambda": 0.7, "pretrain_updates": 400, "trains_encoder": False}
    return _marked(network, "full_size"), usual | training


def settings_from_format_6(network: Values, training: Values) -> tuple[Values, Values]:
    """Its head leaned to a second read as much as to a first, and every trace was as salient as the next."""
    return {"encoder": "learned", "keeps_motion": False} | _marked(
        network, "eager_head", "even_traces", "pooling_ties"
    ), training


def settings_from_format_7(network: Values, training: Values) -> tuple[Values, Values]:
    """It read no text word by word."""
    return {"decodes": True} | _marked(network, "whole_texts"), training


MIGRATIONS: dict[int, Callable[[Values, Values], tuple[Values, Values]]] = {  # from each format to the next
    4: settings_from_format_4,
    5: settings_from_format_5,
    6: settings_from_format_6,
    7: settings_from_format_7,
    8: lambda network, training: (_marked(network, "silent_counts"), training),
    9: lambda network, training: (_marked(network, "loud_reads"), training),
}


def migrated_settings(version: int, network: Values, training: Values) -> tuple[Values, Values]:
    """From those of checkpoint format `version`."""
    for migrate in (each for start, each in MIGRATIONS.items() if start >= version):
        network, training = migrate(network, training)
    return network, training


def _marked(network: Values, *marks: str) -> Values:
    legacy = network.get("legacy", [])
    return network | {"legacy": [*legacy, *marks] if isinstance(legacy, list | tuple) else legacy}  # else refused later
