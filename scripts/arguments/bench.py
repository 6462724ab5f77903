"""`reconmem bench`"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from reconmem.scripts.console import Repeatable, WrapperNames

TUNED_PEER, DEFAULT_PEER = PEERS = "recurrent-ppo", "recurrent-ppo-default"


@dataclass(frozen=True)
class Arguments:
    """Train agents side by side on environments, and compare their speed, memory and score."""

    envs: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="ENV_ID ...")] = (
        "popgym:popgym-RepeatPreviousMedium-v0",
    )
    agents: tuple[str, ...] = ("reconstructive", TUNED_PEER, DEFAULT_PEER)
    """Any of `reconmem train`'s, and RecurrentPPO, tuned or at its defaults."""
    seeds: tuple[int, ...] = (0, 1, 2)
    peer_seeds: tuple[int, ...] = ()
    """RecurrentPPO's seeds, if they differ."""
    minutes: float = 2.0
    """Training time for each run. It stops sooner once it is solved."""
    peer_minutes: float | None = None
    """RecurrentPPO's time, if it differs."""
    steps: int | None = None
    """Train every run for this many steps, even if it is solved, unless its time runs out."""
    solved_at: float | None = None
    """Stop a run once two evaluations in a row have this mean return."""
    threshold: float = 0.9
    """The mean return whose arrival is timed."""
    episodes: int = 200
    """Episodes in a run's final score."""
    max_steps: int = 20_000
    """Cut an episode that is being scored short after this many steps."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of every environment."""
    wrappers: WrapperNames = None
    """Gymnasium wrappers, innermost first. Their keywords go in the --config file."""
    sweep: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE,VALUE ...")] = field(default_factory=list)
    """Run every combination of these settings. An option of the environment is env_kwargs.NAME."""
    ranges: Annotated[Repeatable, tyro.conf.arg(metavar="ENV_ID=LOW,HIGH ...")] = field(default_factory=list)
    """The returns that count as 0 and 1 in the summary across tasks. By default, 0 and 1."""
    keep_checkpoints: bool = False
    """Keep each of our agents in a run's folder, for eval, watch, export and train --resume."""
    config: Path | None = None
    """A TOML file of settings."""
    peer_config: Path | None = None
    """A TOML file of RecurrentPPO's keywords and n_envs, on top of the tuned ones."""
    out: Path = Path("runs/bench")
    """The folder for the results. Runs that have finished in it are reused, and all are in its table."""
    jobs: int = 1
    """Runs at a time on this machine. Runs that share a machine slow each other."""
    ray_address: str | None = None
    """Run on this Ray cluster: HOST:PORT, or auto."""
