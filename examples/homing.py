"""Continuous actions: a beacon blinks once while the boat is moored; later, the boat must sail there and stay."""

import gymnasium as gym
import numpy as np

MOORED_STEPS, SPEED = 5, 20.0  # distances are in metres


class Homing(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)  # position, beacon, moored
    action_space = gym.spaces.Box(-SPEED, SPEED, (2,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.beacon = self.np_random.uniform(-80, 80, 2)
        self.position = np.zeros(2)
        self.t = 0
        return np.array([*self.position, *self.beacon, 1.0]), {}

    def step(self, action):
        reward = 0.0
        if self.t >= MOORED_STEPS:
            self.position += action
            reward = 0.01 * float(np.exp(-np.linalg.norm(self.position - self.beacon) / 50))
        self.t += 1
        return np.array([*self.position, 0, 0, self.t < MOORED_STEPS]), reward, False, False, {}


def scripted_player():
    beacon = np.zeros(2)

    def play(observation):
        beacon[:] += observation[2:4]
        return np.clip(beacon - observation[:2], -SPEED, SPEED).astype(np.float32)

    return play


gym.register("Homing-v0", entry_point=Homing, max_episode_steps=25)
