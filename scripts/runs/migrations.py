"""Bring the values of an earlier version of `config.toml` to today's, so that a new default changes no saved run."""

from collections.abc import Callable, Mapping
from typing import Any

from reconmem.agents.checkpoints.migrations import settings_from_format_4, settings_from_format_5
from reconmem.errors import InputError, check_range

Values = dict[str, Any]

VERSION_1_RUN: Values = {"easier": [], "steps": None, "minutes": None, "solved_at": None}  # all that it could lack
ALWAYS_IN_VERSION_1 = {  # every release wrote these, and nobody writes them all by hand
    "": "env env_kwargs agent seed device threads eval_every eval_episodes checkpoint_seconds",
    "network": "width working_capacity reconstructive_capacity recalled max_operations sees_layout channels",
    "training": "n_envs gradient_window batch_size n_epochs learning_rate clip_range normalize_advantage vf_coef "
    "head_ent_coef max_grad_norm operation_cost routine release_usefulness pretrain_steps pretrain_updates",
}


def _from_version_1(values: Values) -> Values:
    """Version 1 did not state its version, and left out the settings that were None."""
    network, training = settings_from_format_4(dict(_table(values, "network")), dict(_table(values, "training")))
    return {**VERSION_1_RUN, **values, "network": network, "training": training}


def _from_version_2(values: Values) -> Values:
    network, training = settings_from_format_5(dict(_table(values, "network")), dict(_table(values, "training")))
    return {**values, "network": network, "training": training}


STEPS: list[Callable[[Values], Values]] = [_from_version_1, _from_version_2]  # each leads from one version to the next
VERSION = len(STEPS) + 1


def migrated(values: Values) -> Values:
    """Without their `version`. Values that state none are version 1 if complete, and otherwise today's."""
    values = dict(values)
    version = values.pop("version", 1 if _is_complete(values) else VERSION)
    check_range("version", version, 1, whole=True)
    if version > VERSION:
        raise InputError(f"it has version {version}, and this reconmem reads up to {VERSION}: upgrade it")
    for step in STEPS[version - 1 :]:
        values = step(values)
    return values


def _is_complete(values: Values) -> bool:
    tables = {name: _table(values, name) if name else values for name in ALWAYS_IN_VERSION_1}
    return all(tables[name].keys() >= set(keys.split()) for name, keys in ALWAYS_IN_VERSION_1.items())


def _table(values: Values, name: str) -> Mapping[str, Any]:
    table = values.get(name, {})
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table, not {table!r}")
    return table
