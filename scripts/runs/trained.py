"""Open a trained run, for the commands that play its agent."""

import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import tyro
from stable_baselines3.common.vec_env import VecEnv

from reconmem.agents.checkpoints import normalisation
from reconmem.agents.evaluation import MAX_STEPS, Evaluation, evaluate
from reconmem.agents.networks.observations import check_spaces
from reconmem.agents.ppo import MemoryPPO
from reconmem.envs.factory import default_copies, make_vec_env
from reconmem.errors import InputError
from reconmem.scripts.console import Repeatable, parse_env_kwargs
from reconmem.scripts.runs.arena import own_global_generators
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.folder import RunFolder, trusted

ENDLESS_STEPS = 10_000  # of an episode, for an agent that never saw one end
PROGRESS_SECONDS = 5


@dataclass(frozen=True)
class PlayArguments:
    run: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")] = None
    """A run's folder or, with --env, a checkpoint file."""
    best: bool = False
    """Play the agent that did best in the run's evaluations, in place of the last."""
    seed: int = 0
    env: str | None = None
    """Play this environment in place of the run's own."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of the environment, on top of the run's own."""
    lesion: Annotated[Repeatable, tyro.conf.arg(metavar="OPERATION ...")] = field(default_factory=list)
    """Make look, working or reconstructive return zeros."""
    deterministic: bool = True
    """Take the likeliest operation and action, in place of sampling them."""
    device: str = "auto"
    threads: int = 1

    @property
    def lesions(self) -> list[str]:
        return [name for group in self.lesion for name in group]


class Trained(NamedTuple):
    model: MemoryPPO
    env_id: str
    env_kwargs: dict[str, Any]
    folder: Path

    def fitted(self, env: VecEnv) -> VecEnv:
        """`env` as the agent saw its own."""
        if normaliser := self.model.get_vec_normalize_env():
            env = normalisation.normalised(env, normaliser, training=False)
        check_spaces(env, self.model.observation_space, self.model.action_space)
        return env


def open_run(arguments: PlayArguments) -> Trained:
    torch.set_num_threads(RunConfig(seed=arguments.seed, threads=arguments.threads).threads)  # checks both
    path, config = _find_run(arguments)
    env_id = arguments.env or trusted(config.env)
    is_own_env = RunConfig(env=env_id).env_name == config.env_name
    env_kwargs = {**(config.env_kwargs if is_own_env else {}), **parse_env_kwargs(arguments.env_kwargs)}
    model = MemoryPPO.load(path, device=arguments.device)
    if arguments.lesions and not model.policy.agent.max_operations:
        raise InputError(f"the agent {model.agent_name} has no operations for --lesion to silence")
    return Trained(model, env_id, env_kwargs, path.parent)


class Progress:
    """Says now and then how far a long evaluation has got."""

    def __init__(self, episodes: int, max_steps: int) -> None:
        self.episodes, self.max_steps = episodes, max_steps
        self.steps, self.due = 0, time.monotonic() + PROGRESS_SECONDS

    def __call__(self, finished: int) -> None:
        self.steps += 1
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + PROGRESS_SECONDS
            counts = f"{finished:,} of {self.episodes:,} episodes after {self.steps:,} steps"
            print(f"Played {counts}; each is cut at {self.max_steps:,}", file=sys.stderr)


def score(trained: Trained, arguments: PlayArguments, episodes: int, max_steps: int | None = None) -> Evaluation:
    model, seed = trained.model, arguments.seed
    max_steps = max_steps or (MAX_STEPS if model.ep_info_buffer else ENDLESS_STEPS)
    copies, progress = (
        min(episodes, model.settings.n_envs or default_copies(model.observation_space)),
        Progress(episodes, max_steps),
    )
    with own_global_generators(seed), closing(make_vec_env(trained.env_id, copies, trained.env_kwargs)) as env:
        lesions, deterministic = arguments.lesions, arguments.deterministic
        return evaluate(
            model.policy, trained.fitted(env), episodes, seed, lesions, deterministic, max_steps, progress=progress
        )


def _find_run(arguments: PlayArguments) -> tuple[Path, RunConfig]:
    if arguments.run is None:
        raise InputError("name the run's folder as DIR")
    if arguments.run.is_file():
        if not arguments.env:
            raise InputError(f"{arguments.run} is a file: give a run's folder, or name the environment with --env")
        if arguments.best:
            raise InputError(f"{arguments.run} is a file, and --best chooses within a run's folder")
        return arguments.run, RunConfig(env=arguments.env)
    folder = RunFolder(arguments.run)
    config = folder.read_config()
    path = folder.best_path if arguments.best else folder.checkpoint_path
    if not path.exists():
        raise InputError(f"{folder.path} has no {path.name} yet: carry it on with reconmem train --resume")
    return path, config
