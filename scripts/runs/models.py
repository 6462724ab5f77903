"""The model that a run's configuration describes, with its copies of the environment."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from reconmem.agents.ppo import MemoryPPO
from reconmem.envs.factory import training_env
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.environments import maker


def create(config: RunConfig, env: VecEnv | None = None) -> MemoryPPO:
    network, keywords = dataclasses.asdict(config.network), _keywords(config, env or _copies(config))
    return MemoryPPO(config.agent, policy_kwargs=network, seed=config.seed, **keywords)


@contextmanager
def opened_model(config: RunConfig, checkpoint: Path | None = None) -> Iterator[MemoryPPO]:
    """A new model, or that of a checkpoint, with environments that are closed afterwards."""
    with closing(_copies(config)) as env:
        yield MemoryPPO.load(checkpoint, **_keywords(config, env)) if checkpoint else create(config, env)


def _copies(config: RunConfig) -> VecEnv:
    set_random_seed(config.seed)  # for environments that draw from the global generators as they are made
    source = maker(config.env, config.wrappers)
    n_envs = config.training.for_agent(config.agent).n_envs
    return training_env(source, n_envs, config.env_kwargs, config.easier, config.env_processes)


def _keywords(config: RunConfig, env: VecEnv) -> dict[str, Any]:
    return {"env": env, "device": config.device, **dataclasses.asdict(config.training)}
