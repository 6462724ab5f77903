"""A user's environment, with the awkward habits of real ones."""

from types import SimpleNamespace
from typing import ClassVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor

ID, LIVES_ID, MONITORED_ID = "Simulator-v0", "SimulatorWithLives-v0", "MonitoredSimulator-v0"


class Simulator(gym.Env):
    """Pays `scale` a step, and `bonus` at the end. With a `length` of 0 it never ends."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    connected: ClassVar[set] = set()
    made = 0

    def __init__(self, scale=1, bonus=0, length=3, clients=100, fails_at=0, score=0):
        assert len(self.connected) < clients, "the simulator is busy"
        self.scale, self.bonus, self.length, self.fails_at, self.score = scale, bonus, length, fails_at, float(score)
        self.steps, self.ale = 0, SimpleNamespace(lives=lambda: 3 - self.time // 3)
        self.connected.add(self)
        Simulator.made += 1

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps == self.fails_at:
            raise FileNotFoundError("level.dat")
        ends = self.time == self.length
        reward = float(self.scale) + (self.bonus if ends else 0)
        return np.zeros(1, np.float32), reward, ends, False, {"scores": {"style": self.score}}

    def close(self):
        self.connected.discard(self)


gym.register(ID, Simulator)
gym.register(LIVES_ID, lambda **options: ClipRewardEnv(EpisodicLifeEnv(Monitor(Simulator(5, length=9, **options)))))
gym.register(MONITORED_ID, lambda: Monitor(Simulator(length=0)), max_episode_steps=4)
