"""A `gymnasium.vector` environment as a Stable-Baselines3 one."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import DictInfoToList
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from reconmem.envs.wrappers.adapters import flatten_observation, flatten_space

IDLE = "reconmem.idle"  # the info key of a step in which the environment ignored the action and only reset


class GymnasiumVecEnv(VecEnv):
    """Starts a finished environment's next episode within the same step, and reports episodes as `Monitor` does.

    In next-step mode, only a bare `SyncVectorEnv` or `AsyncVectorEnv` can be reset early. Any other spends a step on
    the reset. That step is marked `IDLE` and made an episode of its own, so it leaves nothing in the next one's memory.

    The environment's own report of an episode stands, since it may come from beneath a wrapper that scales rewards.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env = DictInfoToList(env)
        # Vector environments of one class share their metadata, so the attribute is the surer of the two.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.mode = AutoresetMode(mode)
        if self.mode is AutoresetMode.NEXT_STEP and isinstance(env, SyncVectorEnv | AsyncVectorEnv):
            self.mode = AutoresetMode.DISABLED
        super().__init__(env.num_envs, flatten_space(env.single_observation_space), env.single_action_space)
        self._is_monitored = self.has_attr("get_episode_rewards")  # a `Monitor` knows a lost life from a lost game

    def reset(self) -> Any:
        observations, self.reset_infos = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._idle = np.zeros(self.num_envs, bool)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        return self._stack(self._split(observations))

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, infos = self.env.step(self._actions)
        rows, ended, idle = self._split(observations), terminated | truncated, self._idle
        self._returns += rewards * ~idle
        self._lengths += ~idle
        for env in ended.nonzero()[0]:
            final, info = rows[env], infos[env]
            if self.mode is AutoresetMode.SAME_STEP:
                final, infos[env] = self._flatten(info["final_obs"]), info.get("final_info", {})
            infos[env]["terminal_observation"] = final
            infos[env]["TimeLimit.truncated"] = not terminated[env]
            report = infos[env].pop("episode", None) or info.get("episode")
            if isinstance(report, Mapping) and report.keys() >= {"r", "l"}:
                infos[env]["episode"] = {**report, "r": float(report["r"]), "l": int(report["l"])}
            elif not self._is_monitored:
                infos[env]["episode"] = {"r": float(self._returns[env]), "l": int(self._lengths[env])}
        for env in idle.nonzero()[0]:
            infos[env] = {IDLE: True}
        self._returns[ended] = self._lengths[ended] = 0

        if self.mode is AutoresetMode.NEXT_STEP:
            self._idle = ended
        elif self.mode is AutoresetMode.DISABLED and ended.any():
            fresh = self._split(self.env.reset(options={"reset_mask": ended})[0])
            rows = [fresh[env] if ended[env] else row for env, row in enumerate(rows)]
        return self._stack(rows), np.array(rewards, np.float32), ended | idle, infos

    def _split(self, observations: Any) -> list[Any]:
        return [self._flatten(row) for row in iterate(self.env.observation_space, observations)]

    def _flatten(self, observation: Any) -> Any:
        """A copy, since the environment may reuse its arrays."""
        if isinstance(self.observation_space, spaces.Dict):
            parts = flatten_observation(observation, self.observation_space)
            return {name: np.array(part) for name, part in parts.items()}
        return np.array(observation)

    def _stack(self, rows: list[Any]) -> Any:
        if isinstance(self.observation_space, spaces.Dict):
            return {name: np.stack([row[name] for row in rows]) for name in self.observation_space}
        return np.stack(rows)

    def close(self) -> None:
        self.env.close()

    def has_attr(self, attr_name: str) -> bool:
        base = self.env.unwrapped
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            return all(base.call("has_wrapper_attr", attr_name))
        return hasattr(base, attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        base = self.env.unwrapped
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            return self.env_method("get_wrapper_attr", attr_name, indices=indices)
        return [getattr(base, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("set attributes on the gymnasium.vector environment itself")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        base = self.env.unwrapped
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            results = base.call(method_name, *args, **kwargs)
        else:
            results = (getattr(base, method_name)(*args, **kwargs),) * self.num_envs
        return [results[env] for env in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
