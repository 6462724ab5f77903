"""Open a trained run, for the commands that play its agent."""

import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import torch
from stable_baselines3.common.vec_env import VecEnv

from reconmem.agents.checkpoints import normalisation
from reconmem.agents.evaluation import MAX_STEPS, Evaluation, evaluate
from reconmem.agents.networks.observations import check_spaces
from reconmem.agents.ppo import MemoryPPO
from reconmem.envs.factory import default_copies, make_vec_env
from reconmem.envs.maker import EnvMaker
from reconmem.errors import InputError
from reconmem.scripts.arguments.play import PlayArguments, RunArguments
from reconmem.scripts.console import parse_env_kwargs
from reconmem.scripts.runs.arena import own_global_generators
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.environments import chosen_wrappers, maker, trusted
from reconmem.scripts.runs.folder import RunFolder

ENDLESS_STEPS = 10_000  # of an episode, for an agent that never saw one end
PROGRESS_SECONDS = 5


class Trained(NamedTuple):
    model: MemoryPPO
    env_id: str
    maker: EnvMaker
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
    path, config = find_run(arguments)
    if not (config or arguments.env):
        raise InputError(f"{arguments.run} is a file: give a run's folder, or name the environment with --env")
    config = config or RunConfig()
    env_id = arguments.env or trusted(config.env)
    is_own_env = RunConfig(env=env_id).env_name == config.env_name
    env_kwargs = {**(config.env_kwargs if is_own_env else {}), **parse_env_kwargs(arguments.env_kwargs)}
    wrappers = chosen_wrappers(arguments.wrappers, config.wrappers)
    model = MemoryPPO.load(path, device=arguments.device)
    if arguments.lesions and not model.policy.agent.max_operations:
        raise InputError(f"the agent {model.agent_name} has no operations for --lesion to silence")
    if arguments.working_capacity is not None:
        model.policy.agent.hold(arguments.working_capacity)
    return Trained(model, env_id, maker(env_id, wrappers), env_kwargs, path.parent)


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
    with own_global_generators(seed), closing(make_vec_env(trained.maker, copies, trained.env_kwargs)) as env:
        lesions, deterministic = arguments.lesions, arguments.deterministic
        return evaluate(
            model.policy, trained.fitted(env), episodes, seed, lesions, deterministic, max_steps, progress=progress
        )


def find_run(arguments: RunArguments) -> tuple[Path, RunConfig | None]:
    """The checkpoint, and its run's configuration if it has a run."""
    if arguments.run is None:
        raise InputError("name the run's folder as DIR")
    if arguments.run.is_file():
        if arguments.best:
            raise InputError(f"{arguments.run} is a file, and --best chooses within a run's folder")
        return arguments.run, None
    folder = RunFolder(arguments.run)
    config = folder.read_config()
    path = folder.best_path if arguments.best else folder.checkpoint_path
    if not path.exists():
        raise InputError(f"{folder.path} has no {path.name} yet: carry it on with reconmem train --resume")
    return path, config
