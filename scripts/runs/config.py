"""A run's whole configuration, as TOML."""

import dataclasses
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import tomli_w
import tyro

from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.agents.settings.effects import foreign_settings
from reconmem.agents.settings.network import checked_names
from reconmem.agents.settings.removed import unknown_setting
from reconmem.errors import InputError, check_range, check_tables
from reconmem.scripts.runs import migrations

DEFAULT_ENV = "reconmem/CuedRecall-v0"
MAX_CONFIG_BYTES = 2**20
NONE = "None"  # as on the command line, since TOML has no such value
WrapperEntry = str | dict[str, dict[str, Any]]  # "module.Class", or a table from that to its keywords
LogFormat = Literal["csv", "json"]


@dataclass(frozen=True)
class RunOptions:
    """What most runs set."""

    env: tyro.conf.Suppress[str] = DEFAULT_ENV
    env_kwargs: tyro.conf.Suppress[dict[str, Any]] = field(default_factory=dict)
    easier: tyro.conf.Suppress[list[dict[str, Any]] | None] = None  # for training; by default, those on offer
    wrappers: tyro.conf.Suppress[list[WrapperEntry]] = field(default_factory=list)
    agent: str = "reconstructive"
    """reconstructive, ntm, ntm1, lstm, gru, transformer or mlp."""
    steps: int | None = None
    """Environment steps in the whole run. With no limit, it ends when it is solved or no longer improving."""
    minutes: float | None = None
    """Time for the whole run, pre-training included. With --steps too, the run ends at the first limit."""
    solved_at: float | None = None
    """Stop early, once two evaluations in a row have this mean return. With no limit, the spec's reward_threshold."""
    seed: int = 0
    device: str = "auto"
    """auto, cpu or cuda."""
    workers: int = 1
    """Processes that train the agent together."""
    env_processes: int = 0
    """Step the copies of a slow environment in this many processes."""
    log: tuple[LogFormat, ...] = ()
    """Also write the curves to progress.csv or progress.json."""
    eval_every: int = 25_000
    """Steps between evaluations. Long episodes stretch it."""
    eval_episodes: int = 100
    """Episodes in each evaluation, or as many as training has had time for. With 0, there are none."""
    checkpoint_seconds: float = 30.0
    """Time between checkpoints."""


@dataclass(frozen=True)
class RunConfig(RunOptions):
    threads: int = 1
    """CPU threads for torch, in each worker."""
    network: AgentSettings = field(default_factory=AgentSettings)
    training: PPOSettings = field(default_factory=PPOSettings)

    def __post_init__(self) -> None:
        for name, kind in (("env", str), ("agent", str), ("device", str), ("env_kwargs", dict)):
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"{name} must be {'text' if kind is str else 'a table'}, not {getattr(self, name)!r}")
        if self.easier is not None:
            check_tables("easier", self.easier)
        if not (isinstance(self.wrappers, list) and all(map(_is_wrapper, self.wrappers))):
            raise InputError(
                f'wrappers must list "module.Class" or {{ "module.Class" = {{ keyword = 1 }} }}, not {self.wrappers!r}'
            )
        object.__setattr__(self, "log", checked_names("log", "log format", self.log, get_args(LogFormat)))
        check_range("env_processes", self.env_processes, 0, 1024, whole=True)
        if self.steps is not None:
            check_range("steps", self.steps, 1, whole=True)
        if self.minutes is not None:
            check_range("minutes", self.minutes, 0.001)
        if self.solved_at is not None:
            check_range("solved_at", self.solved_at, -math.inf)
        check_range("seed", self.seed, 0, 2**32 - 1, whole=True)
        for name in ("workers", "threads"):
            check_range(name, getattr(self, name), 1, 1024, whole=True)
        check_range("eval_every", self.eval_every, 1, whole=True)
        check_range("eval_episodes", self.eval_episodes, 0, 10**6, whole=True)
        check_range("checkpoint_seconds", self.checkpoint_seconds, 0)

    @property
    def env_name(self) -> str:
        """The registered id, without any `module:`."""
        return self.env.rpartition(":")[2]

    @property
    def task(self) -> tuple[Any, ...]:
        """What a resumed run may change about its environment."""
        return self.env_kwargs, self.wrappers

    def to_toml(self) -> str:
        def spelled(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: NONE if value is None else value for name, value in pairs}

        try:
            return tomli_w.dumps({"version": migrations.VERSION, **dataclasses.asdict(self, dict_factory=spelled)})
        except TypeError as error:
            raise InputError(f"env_kwargs must be numbers, text, true, false, lists or tables: {error}") from error


def _is_wrapper(entry: Any) -> bool:
    return isinstance(entry, str) or (isinstance(entry, dict) and [*map(type, entry.values())] == [dict])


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
    annotation = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    kinds = (annotation, *get_args(annotation))
    if value == NONE and type(None) in kinds:
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and int in kinds else value


def flattened(config: dict[str, Any]) -> dict[str, Any]:
    """Each setting by its own name, and each of the environment's options as `env_kwargs.NAME`."""
    tables = ("network", "training", "env_kwargs")
    options = {f"env_kwargs.{name}": value for name, value in config["env_kwargs"].items()}
    return (
        {name: config[name] for name in config if name not in tables} | config["network"] | config["training"] | options
    )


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
