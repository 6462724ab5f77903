"""Continuous actions: hear three notes, wait through a rest, then sing them back in order."""

import gymnasium as gym
import numpy as np

NOTES, LOW, HIGH = 3, 200.0, 800.0  # pitches are in hertz


class Echo(gym.Env):
    observation_space = gym.spaces.Dict(pitch=gym.spaces.Box(0, HIGH, (1,)), sing=gym.spaces.Discrete(2))
    action_space = gym.spaces.Box(LOW, HIGH, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.melody = self.np_random.uniform(LOW, HIGH, NOTES)
        self.first_sung = NOTES + self.np_random.integers(2, 6)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        note = self.t - self.first_sung
        reward = max(0.0, 100 - abs(action[0] - self.melody[note]) / 3) if note >= 0 else 0.0
        self.t += 1
        return self.observe(), reward, bool(note == NOTES - 1), False, {}

    def observe(self):
        pitch = self.melody[self.t] if self.t < NOTES else 0
        return {"pitch": np.array([pitch], np.float32), "sing": int(self.t >= self.first_sung)}


def scripted_player():
    heard = []

    def play(observation):
        if observation["pitch"].any():
            heard.append(observation["pitch"])
        return heard.pop(0) if observation["sing"] else heard[0]

    return play


gym.register("Echo-v0", entry_point=Echo)
