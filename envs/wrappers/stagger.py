"""Put the copies of a fixed-length environment out of step with each other."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np


class Stagger(gym.Wrapper[Any, Any, Any, Any]):
    """After a seeded reset, truncate the second episode at a random point within the length of the first.

    Copies that run in lockstep are all paid in the same rollout, and the updates in between follow noise. This
    goes outside `Monitor`, so the cut episode is never reported.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._share = 1.0  # of the first episode's length
        self._episode = self._time = self._cut = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._share, self._episode = np.random.default_rng([seed, 1]).random(), 0
        self._episode += 1
        self._cut = int(self._share * self._time) if self._episode == 2 else 0
        self._time = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self._time += 1
        return (*outcome[:3], True, outcome[4]) if self._time == self._cut else outcome
