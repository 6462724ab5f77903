"""A run's whole configuration, as TOML."""

import dataclasses
import fnmatch
import functools
import math
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, get_args

import tomli_w
import tyro

from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.agents.settings.effects import foreign_settings
from reconmem.agents.settings.keywords import unknown_setting
from reconmem.errors import InputError, check_range
from reconmem.scripts.runs import migrations

DEFAULT_ENV = "reconmem/CuedRecall-v0"
PRESETS = resources.files("reconmem.scripts") / "presets.toml"
MAX_CONFIG_BYTES = 2**20
NONE = "None"  # as on the command line, since TOML has no such value


@dataclass(frozen=True)
class RunOptions:
    """What most runs set."""

    env: tyro.conf.Suppress[str] = DEFAULT_ENV
    env_kwargs: tyro.conf.Suppress[dict[str, Any]] = field(default_factory=dict)
    easier: tyro.conf.Suppress[list[dict[str, Any]]] = field(default_factory=list)  # mixed into training alone
    agent: str = "reconstructive"
    """reconstructive, ntm, ntm1, lstm or mlp."""
    steps: int | None = None
    """Environment steps in the whole run. With no limit, it ends when it is solved or no longer improving."""
    minutes: float | None = None
    """Time for the whole run, pre-training included. With --steps too, the run ends at the first limit."""
    solved_at: float | None = None
    """Stop early, once two evaluations in a row have this mean return. With no limit, the spec's reward_threshold."""
    seed: int = 0
    device: str = "auto"
    """auto, cpu or cuda."""
    threads: int = 1
    """CPU threads for torch."""
    eval_every: int = 25_000
    """Steps between evaluations. Long episodes stretch it, so that evaluating stays a small part of the run."""
    eval_episodes: int = 100
    """Episodes in each evaluation, or as many as training has had time for. With 0, there are none."""
    checkpoint_seconds: float = 30.0
    """Time between checkpoints."""


@dataclass(frozen=True)
class RunConfig(RunOptions):
    network: AgentSettings = field(default_factory=AgentSettings)
    training: PPOSettings = field(default_factory=PPOSettings)

    def __post_init__(self) -> None:
        for name, kind in (("env", str), ("agent", str), ("device", str), ("env_kwargs", dict)):
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"{name} must be {'text' if kind is str else 'a table'}, not {getattr(self, name)!r}")
        if not (isinstance(self.easier, list) and all(isinstance(options, dict) for options in self.easier)):
            raise InputError(f"easier must be a list of tables of the environment's options, not {self.easier!r}")
        if self.steps is not None:
            check_range("steps", self.steps, 1, whole=True)
        if self.minutes is not None:
            check_range("minutes", self.minutes, 0.001)
        if self.solved_at is not None:
            check_range("solved_at", self.solved_at, -math.inf)
        check_range("seed", self.seed, 0, 2**32 - 1, whole=True)
        check_range("threads", self.threads, 1, 1024, whole=True)
        check_range("eval_every", self.eval_every, 1, whole=True)
        check_range("eval_episodes", self.eval_episodes, 0, 10**6, whole=True)
        check_range("checkpoint_seconds", self.checkpoint_seconds, 0)

    @property
    def env_name(self) -> str:
        """The registered id, without any `module:`."""
        return self.env.rpartition(":")[2]

    def to_toml(self) -> str:
        def spelled(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: NONE if value is None else value for name, value in pairs}

        try:
            return tomli_w.dumps({"version": migrations.VERSION, **dataclasses.asdict(self, dict_factory=spelled)})
        except TypeError as error:
            raise InputError(f"env_kwargs must be numbers, text, true, false, lists or tables: {error}") from error


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB, too large for a configuration")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def read_config(path: Path, version: int | None = None) -> dict[str, Any]:
    """The values in a TOML file, brought up to date and checked. `version` is that of a file which states none."""
    values = read_toml(path)
    try:
        values = migrations.migrated({"version": version, **values} if version else values)
        updated(RunConfig(), values)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    return values


def from_toml(value: Any, annotation: Any) -> Any:
    """Read "None" and 1e5 as what they stand for, where a value of the type `annotation` is wanted."""
    kinds = (annotation, *get_args(annotation))
    if value == NONE and type(None) in kinds:
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and int in kinds else value


def matching_tables(presets: Traversable, name: str) -> list[dict[str, Any]]:
    """Those of a TOML file whose headings, which are patterns, match `name`."""
    tables = tomllib.loads(presets.read_text("utf-8"))
    return [values for pattern, values in tables.items() if fnmatch.fnmatchcase(name, pattern)]


def preset(env_id: str, options: Iterable[str] = ()) -> RunConfig:
    """The defaults for an environment: every table in presets.toml whose pattern matches its id, in order.

    With a `folder` among its options it is another task, and " with a folder" follows the id.
    """
    config = RunConfig(env=env_id)
    task = config.env_name + " with a folder" * (config.env_name.startswith("reconmem/") and "folder" in options)
    return functools.reduce(updated, matching_tables(PRESETS, task), config)


def inherited(config: RunConfig) -> list[str]:
    """The settings that have their preset's values. The user did not ask for those, so they need have no effect."""
    base = preset(config.env, config.env_kwargs)
    own = vars(config.network) | vars(config.training)
    return [name for name, value in (vars(base.network) | vars(base.training)).items() if own[name] == value]


def for_agent(values: dict[str, Any], agent: str) -> dict[str, Any]:
    """A file's `values` for an `agent` that it does not name, without the settings that only other agents have."""
    foreign = () if values.get("agent") == agent else foreign_settings(agent)
    tables = values.keys() & {"network", "training"}
    return values | {
        table: {name: value for name, value in values[table].items() if name not in foreign} for table in tables
    }


def updated(settings: Any, values: Mapping[str, Any]) -> Any:
    """A copy of a dataclass with `values`, which nest as it does. Giving either limit of a run replaces both."""
    known = {field.name: field.type for field in dataclasses.fields(settings)}
    changes: dict[str, Any] = dict.fromkeys(("steps", "minutes") if values.keys() & {"steps", "minutes"} else ())
    for name, value in values.items():
        if name not in known:
            raise _misplaced(name, settings) or unknown_setting(name, known)
        if dataclasses.is_dataclass(getattr(settings, name)):
            if not isinstance(value, Mapping):
                raise InputError(f"{name} must be a table, not {value!r}")
            value = updated(getattr(settings, name), value)
        changes[name] = from_toml(value, known[name])
    return dataclasses.replace(settings, **changes)


def reread(config: RunConfig) -> RunConfig:
    """Just what its file will reproduce. A tuple among the environment's options becomes a list, for one."""
    return updated(RunConfig(), migrations.migrated(tomllib.loads(config.to_toml())))


def _misplaced(name: str, settings: Any) -> InputError | None:
    homes = {RunConfig: "above the first table", AgentSettings: "in [network]", PPOSettings: "in [training]"}
    for owner, home in homes.items():
        if name in owner.__dataclass_fields__:  # type: ignore[attr-defined]
            return InputError(f"{name} belongs {home}, not {homes[type(settings)]}")
    return None
