"""Key-value pairs in vectors: hear five of twelve names, each with a digit, then give the digit of one."""

import gymnasium as gym
import numpy as np

NAMES, DIGITS, PAIRS = 12, 10, 5


class PhoneBook(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (NAMES + DIGITS,), np.float32)
    action_space = gym.spaces.Discrete(DIGITS)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.names = self.np_random.choice(NAMES, PAIRS, replace=False)
        self.digits = self.np_random.integers(DIGITS, size=PAIRS)
        self.asked = self.np_random.integers(PAIRS)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        done = self.t == PAIRS
        reward = 1.0 if done and action == self.digits[self.asked] else 0.0
        self.t += 1
        return self.observe(), reward, done, False, {}

    def observe(self):
        observation = np.zeros(NAMES + DIGITS, np.float32)
        if self.t < PAIRS:
            observation[[self.names[self.t], NAMES + self.digits[self.t]]] = 1
        else:
            observation[self.names[self.asked]] = 1
        return observation


def scripted_player():
    book = {}
    return lambda observation: book.setdefault(observation[:NAMES].argmax(), observation[NAMES:].argmax())


gym.register("PhoneBook-v0", entry_point=PhoneBook)
