"""Make environments that agents can use, from an id or from whatever the caller already has."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from reconmem.envs.adapters import adapt
from reconmem.errors import unknown

AnyEnv = str | gym.Env[Any, Any] | VecEnv


def find_spec(env_id: str) -> EnvSpec:
    """Look up `Env-v0` or `module:Env-v0`, where the module is installed or in the working directory."""
    module, _, name = env_id.rpartition(":")
    if module:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise ValueError(f"cannot load environment {env_id!r}: {error}") from error
    if name not in gym.registry:
        raise unknown("environment", name, gym.registry)
    return gym.registry[name]


def make_env(env: str | EnvSpec | gym.Env[Any, Any], **env_kwargs: Any) -> gym.Env[Any, Any]:
    """One monitored environment whose observations Stable-Baselines3's tools can handle."""
    if isinstance(env, str):
        env = find_spec(env)
    if isinstance(env, EnvSpec):
        _check_options(env, env_kwargs)
        env = gym.make(env, **env_kwargs)
    env = adapt(env)
    return env if is_wrapped(env, Monitor) else Monitor(env)


def make_vec_env(
    env_id: str,
    n_envs: int = 1,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: Callable[..., DummyVecEnv | SubprocVecEnv] = DummyVecEnv,
) -> VecEnv:
    """`n_envs` of `make_env`. A `SubprocVecEnv` gets the registration itself, so it works wherever that was made."""
    spec = find_spec(env_id)
    return vec_env_cls([lambda: make_env(spec, **(env_kwargs or {}))] * n_envs)


def as_vec_env(env: AnyEnv, n_envs: int) -> VecEnv:
    """Only an id can be multiplied, so `n_envs` applies to nothing else."""
    if isinstance(env, str):
        return make_vec_env(env, n_envs)
    if isinstance(env, VecEnv):
        return env
    single = make_env(env)
    return DummyVecEnv([lambda: single])


def _check_options(spec: EnvSpec, env_kwargs: Mapping[str, Any]) -> None:
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if creator is None or not env_kwargs:
        return
    parameters = inspect.signature(creator).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        known = [*parameters, "max_episode_steps", "disable_env_checker"]
        for name in env_kwargs:
            if name not in known:
                raise unknown(f"{spec.id} option", name, known)
