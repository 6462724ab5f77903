"""`reconmem train`"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from reconmem.scripts.console import Repeatable, WrapperNames, parse
from reconmem.scripts.runs.config import RunConfig, RunOptions


@dataclass(frozen=True)
class Arguments:
    """Train an agent. The run's folder gets its configuration, its checkpoint and TensorBoard events."""

    env_id: Annotated[str | None, tyro.conf.Positional, tyro.conf.arg(metavar="ENV_ID")] = None
    """Env-v0, or module:Env-v0 for a module in the working directory. By default, reconmem/CuedRecall-v0."""
    env: str | None = None
    """The same as ENV_ID."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of the environment."""
    wrappers: WrapperNames = None
    """Gymnasium wrappers, innermost first."""
    out: Path | None = None
    """The run's folder. By default, a new one in runs/."""
    resume: bool = False
    """Carry on the run in --out from its last checkpoint."""
    config: Path | None = None
    """A TOML file of settings, such as a run's config.toml. Options override it."""
    run: RunConfig = field(default_factory=RunConfig)


@dataclass(frozen=True)
class CommonArguments(Arguments):
    """Train an agent. --help-all adds the settings of the network and of training, which few tasks need."""

    run: RunOptions = field(default_factory=RunOptions)  # type: ignore[assignment]


def parse_train(args: list[str]) -> Arguments:
    if {"-h", "--help"} & set(args):
        parse("train", CommonArguments(), ["--help"])
    return parse("train", Arguments(), ["--help"] if "--help-all" in args else args)
