"""The commands that open a trained agent."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from reconmem.scripts.console import Repeatable, WrapperNames


@dataclass(frozen=True)
class RunArguments:
    run: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")] = None
    """A run's folder, or a checkpoint file."""
    best: bool = False
    """Take the agent that did best in the run's evaluations, in place of the last."""


@dataclass(frozen=True)
class PlayArguments(RunArguments):
    seed: int = 0
    env: str | None = None
    """Play this environment in place of the run's own."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of the environment, on top of the run's own."""
    wrappers: WrapperNames = None
    """Wrap it in these, in place of the run's own. One that the run had keeps its keywords."""
    lesion: Annotated[Repeatable, tyro.conf.arg(metavar="OPERATION ...")] = field(default_factory=list)
    """Make look, working or reconstructive return zeros."""
    working_capacity: int | None = None
    """Let working memory hold this many steps, for episodes longer than those of training."""
    deterministic: bool = True
    """Take the likeliest operation and action, in place of sampling them."""
    device: str = "auto"
    threads: int = 1

    @property
    def lesions(self) -> list[str]:
        return [name for group in self.lesion for name in group]


@dataclass(frozen=True)
class EvalArguments(PlayArguments):
    """Score a trained agent on episodes that training never saw."""

    episodes: int = 200
    max_steps: int | None = None
    """Cut an episode short after this many steps. By default 200,000, or 10,000 if none ended in training."""
    json: bool = False
    """Print one JSON object."""


@dataclass(frozen=True)
class WatchArguments(PlayArguments):
    """Record a trained agent's episodes as watch.html, which steps by keyboard, and as watch.gif."""

    episodes: int = 3
    max_steps: int = 200
    """Cut an episode short after this many steps."""
    out: Path | None = None
    """The folder to write into. By default, the run's."""


@dataclass(frozen=True)
class ExportArguments(RunArguments):
    """Write one step of a trained agent's greedy policy as ONNX, with its memory as an input and an output."""

    out: Path | None = None
    """The file to write. By default, policy.onnx beside the checkpoint."""
