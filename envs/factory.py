"""Make environments that agents can use, from an id or from whatever the caller already has."""

import dataclasses
import functools
import importlib
import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv
from minigrid.minigrid_env import MiniGridEnv
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from reconmem.envs.vector.gymnasium import GymnasiumVecEnv
from reconmem.envs.vector.serial import SerialVecEnv
from reconmem.envs.vector.supersuit import SuperSuitVecEnv, completed, is_supersuit
from reconmem.envs.wrappers.adapters import FlatObservation, leaves
from reconmem.envs.wrappers.categories import categorical_parts
from reconmem.envs.wrappers.minigrid import MiniGridConventions
from reconmem.envs.wrappers.monitor import RunningMonitor
from reconmem.envs.wrappers.stagger import Stagger
from reconmem.errors import InputError, unknown

AnyEnv = str | gym.Env[Any, Any] | VecEnv | VectorEnv[Any, Any, Any]
SMALL_OBSERVATION = 32  # values
ALREADY_MADE = "env_kwargs apply to an environment's id, not to one that is already made"


def search_working_directory() -> None:
    """Let imports find the user's modules, as `python -m` does."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def find_spec(env_id: str) -> EnvSpec:
    """Look up `Env-v0` or `module:Env-v0`, where the module is installed or in the working directory."""
    module, _, name = env_id.rpartition(":")
    if module:
        if not all(part.isidentifier() for part in module.replace("-", "_").split(".")) or module.endswith(".py"):
            raise InputError(f"{env_id!r} must begin with a module's name, as my_env:{name} does for my_env.py")
        search_working_directory()
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"cannot load environment {env_id!r}: {error}") from error
    if name not in gym.registry:
        raise unknown("environment", name, gym.registry)
    return gym.registry[name]


def make_env(env: str | EnvSpec | gym.Env[Any, Any], **env_kwargs: Any) -> gym.Env[Any, Any]:
    """One monitored environment whose observations Stable-Baselines3's tools can handle."""
    if isinstance(env, str):
        env = find_spec(env)
    if not isinstance(env, EnvSpec):
        if env_kwargs:
            raise InputError(ALREADY_MADE)
        return adapt(env)
    made = construct(env, env_kwargs)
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
    env_id: str,
    n_envs: int = 1,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: Callable[..., DummyVecEnv | SubprocVecEnv] = SerialVecEnv,
) -> VecEnv:
    """`n_envs` of `make_env`. A `SubprocVecEnv` gets the registration itself, so it works wherever that was made."""
    spec = find_spec(env_id)
    return vec_env_cls([lambda: make_env(spec, **(env_kwargs or {}))] * n_envs)


def training_env(
    env_id: str, n_envs: int | None, env_kwargs: Mapping[str, Any], easier: Sequence[Mapping[str, Any]] = ()
) -> VecEnv:
    """The copies take turns at being the task itself and each of its `easier` versions, which override options.

    Without `n_envs`, there are as many as suit the size of the observation.
    """
    spec, versions = find_spec(env_id), [{}, *easier]
    # Gymnasium's checks slow every step, and would find nothing in a later copy that they did not in the first.
    unchecked = dataclasses.replace(spec, disable_env_checker=True, order_enforce=False)

    def make_copy(index: int) -> gym.Env[Any, Any]:
        options = {**env_kwargs, **versions[index % len(versions)]}
        return Stagger(make_env(spec if index < len(versions) else unchecked, **options))

    first = make_copy(0)
    others = range(1, n_envs or default_copies(first.observation_space))
    env = SerialVecEnv([lambda: first, *(functools.partial(make_copy, index) for index in others)])
    for options, copy in zip(easier, env.envs[1:], strict=False):
        if (copy.observation_space, copy.action_space) != (env.observation_space, env.action_space):
            env.close()
            raise InputError(f"the easier version {dict(options)} changes the environment's spaces")
    return env


def default_copies(observation_space: gym.Space[Any]) -> int:
    """Many copies keep the time on arithmetic and not on Python, but large observations need the memory."""
    values = sum(math.prod(part.shape) for _, part in leaves(observation_space))
    return 256 if values <= SMALL_OBSERVATION else 64


def as_vec_env(env: AnyEnv, n_envs: int | None, env_kwargs: Mapping[str, Any] | None = None) -> VecEnv:
    """An environment to train on. Only an id can be multiplied, so `n_envs` applies to nothing else."""
    if isinstance(env, str):
        return training_env(env, n_envs, env_kwargs or {})
    if env_kwargs:
        raise InputError(ALREADY_MADE)
    if isinstance(env, VecEnv):
        return completed(env)
    if isinstance(env, VectorEnv):
        return SuperSuitVecEnv(env) if is_supersuit(env) else GymnasiumVecEnv(env)
    if not isinstance(env, gym.Env):
        raise InputError(f"expected an id, a Gymnasium environment or a vector environment, not {env!r}")
    single = make_env(env)
    return SerialVecEnv([lambda: single])


def construct(spec: EnvSpec, env_kwargs: Mapping[str, Any]) -> gym.Env[Any, Any]:
    """`gym.make`, naming any option that the environment does not have."""
    try:
        return gym.make(spec, **env_kwargs)
    except TypeError as error:
        refused = re.search(r"unexpected keyword argument '(.+?)'", str(error))
        if not refused or refused[1] not in env_kwargs:
            raise
        creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        known = [*inspect.signature(creator).parameters, "max_episode_steps"]  # type: ignore[arg-type]
        raise unknown(f"{spec.id} option", refused[1], set(known) - {"args", "kwargs"}) from error
