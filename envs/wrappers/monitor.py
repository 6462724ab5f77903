"""Episode reports in constant memory."""

import time
from typing import Any, SupportsFloat

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor


class RunningMonitor(Monitor[Any, Any]):
    """Adds `info["episode"]` as `Monitor` does, but keeps running totals in place of every reward and episode."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._return, self._length = 0.0, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._return, self._length = 0.0, 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += float(reward)
        self._length += 1
        self.total_steps += 1
        if terminated or truncated:
            info = {**info, "episode": {"r": self._return, "l": self._length, "t": time.time() - self.t_start}}
        return observation, reward, terminated, truncated, info
