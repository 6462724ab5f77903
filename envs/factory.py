"""Make environments that agents can use, from an id or from whatever the caller already has."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from minigrid.minigrid_env import MiniGridEnv
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from reconmem.envs.maker import EnvMaker, Source
from reconmem.envs.offers import Options, easier_versions
from reconmem.envs.vector.gymnasium import GymnasiumVecEnv
from reconmem.envs.vector.processes import ProcessVecEnv
from reconmem.envs.vector.serial import SerialVecEnv
from reconmem.envs.vector.supersuit import SuperSuitVecEnv, completed, is_supersuit
from reconmem.envs.wrappers.adapters import FlatObservation, leaves
from reconmem.envs.wrappers.categories import categorical_parts
from reconmem.envs.wrappers.minigrid import MiniGridConventions
from reconmem.envs.wrappers.monitor import RunningMonitor
from reconmem.envs.wrappers.stagger import Stagger
from reconmem.errors import InputError

AnyEnv = Source | gym.Env[Any, Any] | VecEnv | VectorEnv[Any, Any, Any]
SMALL_OBSERVATION, LARGE_OBSERVATION = 32, 2048  # values
ALREADY_MADE = "env_kwargs apply to an environment's id, not to one that is already made"


def make_env(env: Source | gym.Env[Any, Any], **env_kwargs: Any) -> gym.Env[Any, Any]:
    """One monitored environment whose observations Stable-Baselines3's tools can handle."""
    if isinstance(env, gym.Env):
        if env_kwargs:
            raise InputError(ALREADY_MADE)
        return adapt(env)
    made = EnvMaker.of(env)(**env_kwargs)
    try:
        return adapt(made)
    except BaseException:
        made.close()
        raise


def adapt(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Wrap `env` as far as it needs. Adapting twice changes nothing."""
    if not is_wrapped(env, FlatObservation):
        if isinstance(env.unwrapped, MiniGridEnv):
            env = MiniGridConventions(env)
        env = FlatObservation(env, categorical_parts(env))
    return env if is_wrapped(env, Monitor) else RunningMonitor(env)


def make_vec_env(
    env_id: Source,
    n_envs: int = 1,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    *,
    seed: int | None = None,
    wrapper_class: Callable[..., gym.Env[Any, Any]] | None = None,
    wrapper_kwargs: Mapping[str, Any] | None = None,
    vec_env_kwargs: Mapping[str, Any] | None = None,
) -> VecEnv:
    """`n_envs` of `make_env`, from an id or a function. The keywords are those of Stable-Baselines3's."""
    if wrapper_kwargs and not wrapper_class:
        raise InputError("wrapper_kwargs needs a wrapper_class")
    maker = EnvMaker.of(env_id, [functools.partial(wrapper_class, **wrapper_kwargs or {})] if wrapper_class else [])
    env = (vec_env_cls or SerialVecEnv)([lambda: make_env(maker, **env_kwargs or {})] * n_envs, **vec_env_kwargs or {})
    if seed is not None:
        env.seed(seed)
    return env


def training_env(
    source: Source,
    n_envs: int | None,
    env_kwargs: Mapping[str, Any],
    easier: Sequence[Options] | None = None,
    processes: int = 0,
) -> VecEnv:
    """The copies take turns at being the task itself and each of its `easier` versions, which override options.

    By default, those are the ones that it offers, and there are as many copies as suit the observation's size.
    """
    maker = EnvMaker.of(source)
    with ExitStack() as made:
        first = made.enter_context(closing(_copy(maker, env_kwargs)))
        easier = easier_versions(first) if easier is None else easier
        count, versions = n_envs or default_copies(first.observation_space), [{}, *easier]
        copies = [first]
        for options in versions[1:count]:
            copies.append(copy := made.enter_context(closing(_copy(maker, {**env_kwargs, **options}))))
            if (copy.observation_space, copy.action_space) != (first.observation_space, first.action_space):
                raise InputError(f"the easier version {dict(options)} changes the environment's spaces")
        makers = [
            functools.partial(_copy, maker.unchecked(), {**env_kwargs, **versions[index % len(versions)]})
            for index in range(count)
        ]
        if not processes or count == 1:
            made.pop_all()
            makers[: len(copies)] = (functools.partial(copies.__getitem__, index) for index in range(len(copies)))
            return SerialVecEnv(makers)
    return ProcessVecEnv(makers, processes)


def _copy(maker: EnvMaker, options: Options) -> gym.Env[Any, Any]:
    return Stagger(make_env(maker, **options))


def default_copies(observation_space: gym.Space[Any]) -> int:
    """Many copies keep the time on arithmetic and not on Python, but large observations need the memory."""
    values = sum(math.prod(part.shape) for _, part in leaves(observation_space))
    return 256 if values <= SMALL_OBSERVATION else 128 if values <= LARGE_OBSERVATION else 64


def as_vec_env(env: AnyEnv, n_envs: int | None, env_kwargs: Mapping[str, Any] | None = None) -> VecEnv:
    """An environment to train on. Only an id or a function can be multiplied, so `n_envs` applies to nothing else."""
    if isinstance(env, str) or callable(env):
        return training_env(env, n_envs, env_kwargs or {})
    if env_kwargs:
        raise InputError(ALREADY_MADE)
    if isinstance(env, VecEnv):
        return completed(env)
    if isinstance(env, VectorEnv):
        return SuperSuitVecEnv(env) if is_supersuit(env) else GymnasiumVecEnv(env)
    if not isinstance(env, gym.Env):
        raise InputError(f"expected an id, a function, a Gymnasium environment or a vector environment, not {env!r}")
    single = make_env(env)
    return SerialVecEnv([lambda: single])
