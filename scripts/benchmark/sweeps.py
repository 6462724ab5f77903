"""Vary settings over a benchmark's runs, and name the runs by what varied."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.agents.settings.removed import unknown_setting
from reconmem.errors import InputError, check_range
from reconmem.scripts.console import parse_value
from reconmem.scripts.runs.config import NONE, flattened

Values = dict[str, Any]
MOST_SETTINGS = 10_000
TABLES = {
    name: table
    for table, settings in (("network", AgentSettings), ("training", PPOSettings))
    for name in settings.__dataclass_fields__
    if name != "legacy"
}
NOT_SETTINGS = ("env", "agent", "seed")  # a row already names these


def swept(values: Values, groups: Iterable[list[str]]) -> list[Values]:
    """A configuration file's `values`, with every combination of `NAME=VALUE,VALUE` options."""
    axes: dict[tuple[str, str], list[Any]] = {}
    for option in itertools.chain(*groups):
        name, equals, text = (part.strip() for part in option.partition("="))
        if not (equals and text) or _place(name) in axes:
            raise InputError(f"--sweep takes each setting once, as NAME=VALUE,VALUE, not {option!r}")
        listed = parse_value(f"[{text}]")  # for values that hold commas themselves
        listed = listed if isinstance(listed, list) else [parse_value(each.strip()) for each in text.split(",")]
        axes[_place(name)] = [NONE if each is None else each for each in listed]
    combinations = list(itertools.islice(itertools.product(*axes.values()), MOST_SETTINGS + 1))
    check_range("the number of settings in a sweep", len(combinations), 1, MOST_SETTINGS)
    return [_changed(values, dict(zip(axes, chosen, strict=True))) for chosen in combinations]


def _place(name: str) -> tuple[str, str]:
    """Its table and its key."""
    table, _, key = name.replace("-", "_").rpartition(".")
    if table != "env_kwargs" and (key not in TABLES or table not in ("", TABLES[key])):
        raise unknown_setting(name, TABLES, "setting to sweep")
    return table or TABLES[key], key


def _changed(values: Values, changes: dict[tuple[str, str], Any]) -> Values:
    for (table, key), value in changes.items():
        values = values | {table: values.get(table, {}) | {key: value}}
    return values


def labels(runs: Sequence[Values]) -> list[str]:
    """For each run, the settings in which any of its agent's runs on one environment differ."""
    settings, seen = [_settings(run) for run in runs], defaultdict(list)
    for run, own in zip(runs, settings, strict=True):
        seen[run["agent"], run["env"]].append(own)
    varied: dict[str, dict[str, None]] = defaultdict(dict)
    for (agent, _), group in seen.items():
        for name in dict.fromkeys(itertools.chain(*group)):
            if len({own.get(name) for own in group}) > 1:
                varied[agent][name] = None
    return [
        " ".join(f"{name}={own[name]}" for name in varied[run["agent"]] if name in own)
        for run, own in zip(runs, settings, strict=True)
    ]


def _settings(run: Values) -> dict[str, str]:
    job = run["settings"]
    settings = flattened(job["config"]) | job["tuning"] | {name: job[name] for name in ("episodes", "max_steps")}
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in (settings | run.get("versions", {})).items()
        if name not in NOT_SETTINGS
    }
