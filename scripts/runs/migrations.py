"""Bring the values of an earlier version of `config.toml` to today's, so that a new default changes no saved run."""

from collections.abc import Mapping
from typing import Any

from reconmem.agents.settings.migrations import MIGRATIONS, migrated_settings
from reconmem.errors import InputError, check_range

Values = dict[str, Any]

VERSION_1_RUN: Values = {"easier": [], "steps": None, "minutes": None, "solved_at": None}  # all that it could lack
ALWAYS_IN_VERSION_1 = {  # every release wrote these, and nobody writes them all by hand
    "": "env env_kwargs agent seed device threads eval_every eval_episodes checkpoint_seconds",
    "network": "width working_capacity reconstructive_capacity recalled max_operations sees_layout channels",
    "training": "n_envs gradient_window batch_size n_epochs learning_rate clip_range normalize_advantage vf_coef "
    "head_ent_coef max_grad_norm operation_cost routine release_usefulness pretrain_steps pretrain_updates",
}


FORMATS_AHEAD = 3  # version 1 has the settings of checkpoint format 4
VERSION = max(MIGRATIONS) + 1 - FORMATS_AHEAD


def migrated(values: Values) -> Values:
    """Without their `version`. Values that state none are version 1 if complete, and otherwise today's."""
    values = dict(values)
    version = values.pop("version", 1 if _is_complete(values) else VERSION)
    check_range("version", version, 1, whole=True)
    if version > VERSION:
        raise InputError(f"it has version {version}, and this reconmem reads up to {VERSION}: upgrade it")
    if version == VERSION:
        return values
    tables = (dict(_table(values, name)) for name in ("network", "training"))
    network, training = migrated_settings(version + FORMATS_AHEAD, *tables)
    unstated = VERSION_1_RUN if version == 1 else {}  # it did not state its version, or any setting that was None
    return {**unstated, **values, "network": network, "training": training}


def _is_complete(values: Values) -> bool:
    tables = {name: _table(values, name) if name else values for name in ALWAYS_IN_VERSION_1}
    return all(tables[name].keys() >= set(keys.split()) for name, keys in ALWAYS_IN_VERSION_1.items())


def _table(values: Values, name: str) -> Mapping[str, Any]:
    table = values.get(name, {})
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table, not {table!r}")
    return table
