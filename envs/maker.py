"""Construct an environment from its id or a function, with its options and wrappers."""

import dataclasses
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import RecordEpisodeStatistics

from reconmem.errors import InputError, unknown

Env = gym.Env[Any, Any]
Source = str | EnvSpec | Callable[..., Env]
Wrapper = Callable[[Env], Env]


@dataclass(frozen=True)
class EnvMaker:
    """It holds the registration itself, so it works in a process where that was never made."""

    source: EnvSpec | Callable[..., Env]
    wrappers: Sequence[Wrapper] = ()

    @classmethod
    def of(cls, source: Source, wrappers: Sequence[Wrapper] = ()) -> EnvMaker:
        if isinstance(source, EnvMaker):
            return cls(source.source, (*source.wrappers, *wrappers))
        return cls(find_spec(source) if isinstance(source, str) else source, wrappers)

    def __call__(self, **options: Any) -> Env:
        env = _construct(self.source, options) if isinstance(self.source, EnvSpec) else self.source(**options)
        if not isinstance(env, gym.Env):
            raise InputError(f"{self.source!r} must return a Gymnasium environment, not {env!r}")
        with ExitStack() as failing:
            failing.callback(env.close)
            if self.wrappers:  # as in Stable-Baselines3, no wrapper changes the returns that are reported
                env = RecordEpisodeStatistics(env, buffer_length=1, stats_key="unwrapped_episode")
            for wrapper in self.wrappers:
                env = wrapper(env)
            failing.pop_all()
        return env

    def unchecked(self) -> EnvMaker:
        """Gymnasium's checks slow every step, and would find nothing in a later copy that they did not in the first."""
        if not isinstance(self.source, EnvSpec):
            return self
        return EnvMaker(dataclasses.replace(self.source, disable_env_checker=True, order_enforce=False), self.wrappers)


def search_working_directory() -> None:
    """Let imports find the user's modules, as `python -m` does."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def import_module(name: str, purpose: str) -> ModuleType:
    search_working_directory()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot load {purpose}: {error}") from error


def find_spec(env_id: str) -> EnvSpec:
    """Look up `Env-v0` or `module:Env-v0`, where the module is installed or in the working directory."""
    module, _, name = env_id.rpartition(":")
    if module:
        if not all(part.isidentifier() for part in module.replace("-", "_").split(".")) or module.endswith(".py"):
            raise InputError(f"{env_id!r} must begin with a module's name, as my_env:{name} does for my_env.py")
        import_module(module, f"environment {env_id!r}")
    if name not in gym.registry:
        raise unknown("environment", name, gym.registry)
    return gym.registry[name]


def _construct(spec: EnvSpec, env_kwargs: Mapping[str, Any]) -> gym.Env[Any, Any]:
    """`gym.make`, naming any option that the environment does not have."""
    try:
        return gym.make(spec, **env_kwargs)
    except TypeError as error:
        missing = re.search(r"missing 1 required positional argument: '(\w+)'", str(error))
        if missing and missing[1] in _options(spec):
            raise InputError(f"{spec.id} needs the option {missing[1]}") from error
        refused = re.search(r"unexpected keyword argument '(.+?)'", str(error))
        if not refused or refused[1] not in env_kwargs:
            raise
        raise unknown(f"{spec.id} option", refused[1], _options(spec)) from error


def _options(spec: EnvSpec) -> set[str]:
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return {*inspect.signature(creator).parameters, "max_episode_steps"} - {"args", "kwargs"}  # type: ignore[arg-type]
