"""SuperSuit's vector environments, which hold a PettingZoo game's players, as Stable-Baselines3 ones."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn, VecEnvWrapper


def is_supersuit(env: object) -> bool:
    """They derive from Gymnasium's class without keeping its rules: their spaces are one player's."""
    return isinstance(env, VectorEnv) and not hasattr(env, "single_observation_space")


def completed(env: VecEnv) -> VecEnv:
    """`env`, with ours in place of SuperSuit's own adapter, which cannot be seeded and hides truncation."""
    if isinstance(env, VecEnvWrapper):
        if is_supersuit(env.venv):
            return SuperSuitVecEnv(env.venv)
        env.venv = completed(env.venv)
    return env


class SuperSuitVecEnv(VecEnv):
    """A finished game restarts within the step, and infos come as a list. Episodes are reported as by `Monitor`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        super().__init__(env.num_envs, env.observation_space, env.action_space)
        self._batch_space = batch_space(env.observation_space, env.num_envs)

    def reset(self) -> Any:
        observations, infos = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        is_listed = all(isinstance(info, dict) for info in infos)  # with several processes, they come packed
        self.reset_infos = list(infos) if is_listed else [{} for _ in range(self.num_envs)]
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return observations

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, infos = self.env.step(self._actions)
        ended, infos = np.logical_or(terminated, truncated), list(infos)
        self._returns += rewards
        self._lengths += 1
        rows = list(iterate(self._batch_space, observations)) if ended.any() else []
        for env in ended.nonzero()[0]:
            self.reset_infos[env] = infos[env]
            infos[env] = {
                "terminal_observation": rows[env],  # for a player who leaves before the game ends
                **infos[env],
                "TimeLimit.truncated": not terminated[env],
                "episode": {"r": float(self._returns[env]), "l": int(self._lengths[env])},
            }
        self._returns[ended] = self._lengths[ended] = 0
        return observations, np.array(rewards, np.float32), ended, infos

    def close(self) -> None:
        self.env.close()

    def render(self, mode: str | None = None) -> Any:
        return self.env.render()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        result = getattr(self.env, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
