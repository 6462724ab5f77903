"""A late reward for a memory: the phone book's answer is only marked nine blank steps after it is given."""

import gymnasium as gym
import numpy as np
from phone_book import PAIRS, PhoneBook

DELAY = 9


class MarkedLater(PhoneBook):
    def step(self, action):
        if self.t <= PAIRS:
            observation, self.mark, has_answered, _, _ = super().step(action)
            return observation * (not has_answered), 0.0, False, False, {}
        self.t += 1
        done = self.t > PAIRS + DELAY
        return np.zeros(self.observation_space.shape, np.float32), self.mark * done, done, False, {}


gym.register("MarkedLater-v0", entry_point=MarkedLater)
