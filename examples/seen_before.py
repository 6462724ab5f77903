"""Novelty: a stream of numbered tickets. Say of each whether it has come before."""

import gymnasium as gym
import numpy as np

TICKETS, STEPS = 40, 50


class SeenBefore(gym.Env):
    observation_space = gym.spaces.Discrete(TICKETS)
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.stream = self.np_random.integers(TICKETS, size=STEPS + 1)
        self.t = 0
        return int(self.stream[0]), {}

    def step(self, action):
        is_right = action == np.any(self.stream[: self.t] == self.stream[self.t])
        self.t += 1
        return int(self.stream[self.t]), float(is_right) / STEPS, self.t == STEPS, False, {}


gym.register("SeenBefore-v0", entry_point=SeenBefore)
