"""A meta-RL bandit: five slot machines whose odds change with each episode. Only the reward shows which pays."""

import gymnasium as gym

MACHINES, PULLS = 5, 40


class SlotMachines(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(MACHINES)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.best = self.np_random.integers(MACHINES)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        wins = self.np_random.random() < (0.9 if action == self.best else 0.1)
        return 0, wins / PULLS, self.t == PULLS, False, {}


gym.register("SlotMachines-v0", entry_point=SlotMachines)
