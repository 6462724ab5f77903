"""`reconmem check` and `reconmem envs`"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from reconmem.scripts.console import Repeatable, WrapperNames


@dataclass(frozen=True)
class CheckArguments:
    """Check an environment, show how its observations will be encoded, and say what to fix."""

    env_id: Annotated[str | None, tyro.conf.Positional, tyro.conf.arg(metavar="ENV_ID")] = None
    """Env-v0, or module:Env-v0 for a module in the working directory."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of the environment."""
    wrappers: WrapperNames = None
    """Gymnasium wrappers, innermost first."""


@dataclass(frozen=True)
class EnvsArguments:
    """List the package's environments, with their options."""

    pictures: Path | None = None
    """Also draw an episode of each into this folder."""
