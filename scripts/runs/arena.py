"""The copies of an environment on which a model is scored while it trains."""

import functools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from reconmem.agents.evaluation import abandon_games
from reconmem.envs.factory import make_env
from reconmem.envs.vector.serial import SerialVecEnv
from reconmem.envs.wrappers.stagger import Stagger
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.environments import maker


class Arena:
    """Makes each copy once. Or it `borrows` the model's only one, as a simulator that takes one client needs.

    Borrowing ends the episode that training was playing, so it must happen between two calls of `learn`.
    """

    def __init__(self, config: RunConfig, model: BaseAlgorithm, borrows: bool) -> None:
        self.config, self.model, self.borrows = config, model, borrows
        self.copies: list[gym.Env[Any, Any]] = []

    @contextmanager
    def opened(self, most_copies: int, seed: int) -> Iterator[VecEnv]:
        with own_global_generators(seed):
            copies = [self._borrowed()] if self.borrows else self._own(most_copies)
            env = SerialVecEnv([functools.partial(copies.__getitem__, index) for index in range(len(copies))])
            yield env
        if self.borrows:
            abandon_games(env)
            training_seed = np.random.default_rng([self.config.seed, self.model.num_timesteps]).integers(2**30)
            cast(VecEnv, self.model.env).seed(int(training_seed))  # or it would go on to the episodes that score it
            self.model._last_obs = None

    def _borrowed(self) -> gym.Env[Any, Any]:
        (copy,) = cast(DummyVecEnv, cast(VecEnv, self.model.env).unwrapped).envs
        return copy.env if isinstance(copy, Stagger) else copy

    def _own(self, count: int) -> list[gym.Env[Any, Any]]:
        while len(self.copies) < count:
            self.copies.append(make_env(maker(self.config.env, self.config.wrappers), **self.config.env_kwargs))
        return self.copies[:count]

    def close(self) -> None:
        while self.copies:
            self.copies.pop().close()


@contextmanager
def own_global_generators(seed: int) -> Iterator[None]:
    """Users' environments often draw from the global generators. Evaluating must not move training's."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        set_random_seed((seed + 2**31) % 2**32)
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)
