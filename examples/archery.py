"""Continuous actions: a flag shows the wind once; later, shoot at three targets, allowing for that wind."""

import gymnasium as gym
import numpy as np

ARROWS, DRIFT = 3, 4.0  # an arrow drifts 4 cm for each m/s of wind


class Archery(gym.Env):
    observation_space = gym.spaces.Dict(
        flag=gym.spaces.Box(-10, 10, (2,)), target=gym.spaces.Box(-50, 50, (2,)), ready=gym.spaces.Discrete(2)
    )
    action_space = gym.spaces.Box(-100, 100, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wind = self.np_random.uniform(-10, 10, 2)
        self.first_shot = self.np_random.integers(3, 9)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        miss = np.linalg.norm(action + DRIFT * self.wind - self.target)
        reward = max(0.0, 10 - miss / 6) if self.t >= self.first_shot else 0.0
        self.t += 1
        return self.observe(), reward, bool(self.t == self.first_shot + ARROWS), False, {}

    def observe(self):
        ready = int(self.t >= self.first_shot)
        self.target = (ready * self.np_random.uniform(-50, 50, 2)).astype(np.float32)
        return {"flag": (self.wind * (self.t == 0)).astype(np.float32), "target": self.target, "ready": ready}


def scripted_player():
    wind = np.zeros(2, np.float32)

    def play(observation):
        wind[:] += observation["flag"]
        return observation["target"] - DRIFT * wind

    return play


gym.register("Archery-v0", entry_point=Archery)
