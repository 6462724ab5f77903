"""Step the copies of a slow environment in a few processes, each with its share of them."""

import functools
import itertools
import signal
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from reconmem.envs.vector.serial import SerialVecEnv
from reconmem.errors import InputError

Makers = Sequence[Callable[[], gym.Env[Any, Any]]]


class Share(gym.Env[Any, Any]):
    """Some of the copies, as one of a `SubprocVecEnv`'s environments. Errors go back to the caller."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, makers: Makers, rows: slice) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller hears it too, and has a checkpoint to write first
        self.makers, self.rows = makers[rows], rows
        self.copies: Any = None

    def call(self, name: str, *args: Any) -> Any:
        try:
            return getattr(self, f"_{name}")(*args)
        except Exception as error:
            error.add_note(f"In an environment's process:\n{traceback.format_exc()}")
            with suppress(Exception):
                return cloudpickle.loads(cloudpickle.dumps(error))
            return RuntimeError(traceback.format_exc())  # it cannot be sent

    def close(self) -> None:
        if self.copies:
            self.copies.close()

    def _open(self, seed: int) -> Any:
        set_random_seed(seed + self.rows.start)
        self.copies = SerialVecEnv(self.makers)
        return self.copies.observation_space, self.copies.action_space

    def _reset(self, seeds: list[int | None], options: list[dict[str, Any]]) -> Any:
        self.copies._seeds, self.copies._options = seeds[self.rows], options[self.rows]
        if (seed := seeds[self.rows.start]) is not None:
            set_random_seed(seed)  # for environments that draw from the global generators
        return self.copies.reset(), self.copies.reset_infos

    def _step(self, actions: Any) -> Any:
        return self.copies.step(actions[self.rows])

    def _ask(self, method: str, indices: Sequence[int], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        own = [index - self.rows.start for index in indices if self.rows.start <= index < self.rows.stop]
        return getattr(self.copies, method)(*args, indices=own, **keywords) or []

    def _has(self, name: str) -> bool:
        return self.copies.has_attr(name)


class ProcessVecEnv(VecEnv):
    """It steps as a `SerialVecEnv` of the same copies would."""

    def __init__(self, makers: Makers, processes: int) -> None:
        bounds = np.linspace(0, len(makers), min(processes, len(makers)) + 1).astype(int).tolist()
        shares = [functools.partial(Share, makers, slice(*rows)) for rows in itertools.pairwise(bounds)]
        self.pool = SubprocVecEnv(shares)  # type: ignore[arg-type]
        try:
            super().__init__(len(makers), *self._call("open", int(np.random.randint(2**31)))[0])
        except BaseException:
            self.close()
            raise

    def reset(self) -> Any:
        observations, infos = zip(*self._call("reset", self._seeds, self._options), strict=True)
        self.reset_infos = [*itertools.chain(*infos)]
        self._reset_seeds()
        self._reset_options()
        return _joined(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = zip(*self._call("step", self.actions), strict=True)
        return _joined(observations), _joined(rewards), _joined(dones), [*itertools.chain(*infos)]

    def close(self) -> None:
        for process in self.pool.processes:
            if not process.is_alive():  # the others would never be told to end
                for each in self.pool.processes:
                    each.terminate()
                return
        self.pool.close()

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call("has", attr_name))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._ask("get_attr", indices, attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._ask("set_attr", indices, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **keywords: Any) -> list[Any]:
        return self._ask("env_method", indices, method_name, *args, **keywords)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._ask("env_is_wrapped", indices, wrapper_class)

    def _ask(self, method: str, indices: VecEnvIndices, *args: Any, **keywords: Any) -> list[Any]:
        return [*itertools.chain(*self._call("ask", method, list(self._get_indices(indices)), args, keywords))]

    def _call(self, name: str, *args: Any) -> list[Any]:
        try:
            results = self.pool.env_method("call", name, *args)
        except (EOFError, ConnectionError) as error:
            raise InputError("a process that was stepping the environment has died") from error
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)
