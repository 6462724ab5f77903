"""Episode reports in constant memory."""

import time
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.wrappers import RecordEpisodeStatistics
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.monitor import Monitor


class RunningMonitor(Monitor[Any, Any]):
    """Adds `info["episode"]` as `Monitor` does, but keeps running totals in place of every reward and episode.

    A `RecordEpisodeStatistics` beneath it has the last word, since wrappers in between may scale rewards, or end an
    episode at each lost life.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._recorder: Any = unwrap_wrapper(env, RecordEpisodeStatistics)
        self._return, self._length = 0.0, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._return, self._length = 0.0, 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += float(reward)
        self._length += 1
        self.total_steps += 1
        if not (terminated or truncated):
            return outcome
        total, length = self._return, self._length
        if recorder := self._recorder:
            if not (truncated or recorder._stats_key in info):
                return outcome  # the game goes on
            total, length = float(recorder.episode_returns), recorder.episode_lengths
        report = {"r": total, "l": length, "t": time.time() - self.t_start}
        return observation, reward, terminated, truncated, {**info, "episode": report}
