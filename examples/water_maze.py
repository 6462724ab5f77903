"""Find a hidden goal again: swim to an unseen platform, get dropped somewhere else, and return as often as you can."""

import gymnasium as gym
import numpy as np

SIDE, STEPS = 5, 60
MOVES = [(0, 1), (0, -1), (1, 0), (-1, 0)]


class WaterMaze(gym.Env):
    observation_space = gym.spaces.MultiDiscrete([SIDE, SIDE, 2])  # row, column, and whether it is on the platform
    action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.platform = self.anywhere()
        self.t = 0
        self.drop()
        return self.observe(), {}

    def step(self, action):
        if self.place == self.platform:
            self.drop()
        else:
            self.place = tuple(min(max(at + by, 0), SIDE - 1) for at, by in zip(self.place, MOVES[action], strict=True))
        self.t += 1
        return self.observe(), float(self.place == self.platform), self.t == STEPS, False, {}

    def anywhere(self):
        return divmod(int(self.np_random.integers(SIDE * SIDE)), SIDE)

    def drop(self):
        self.place = self.platform
        while self.place == self.platform:
            self.place = self.anywhere()

    def observe(self):
        return np.array([*self.place, self.place == self.platform])


gym.register("WaterMaze-v0", entry_point=WaterMaze)
