"""Pictures of an ordinary size, with a cue that random play never reaches.

Pass ten gates by pressing the lit quarter; a wrong press ends the game. Behind them a key's shape is shown once. After
a walk, name that shape to open the vault. The gates pay 0.2 in all and the vault 0.8, so no memory earns at most 0.4.
"""

import gymnasium as gym
import numpy as np

SIDE, MARK, GATES = 84, 12, 10
ROW, COLUMN = np.abs(np.mgrid[:MARK, :MARK] - (MARK - 1) / 2)
KEYS = [np.minimum(ROW, COLUMN) < 2, np.abs(ROW - COLUMN) < 2, np.maximum(ROW, COLUMN) > 3, ROW + COLUMN < 6]


class Vault(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, walk=5, anywhere=False):
        """The key is shown in the middle, or `anywhere`."""
        self.last_step, self.anywhere = GATES + 1 + walk, anywhere

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.key = 0, self.np_random.integers(len(KEYS))
        return self.draw(), {}

    def step(self, action):
        reward, is_over = 0.0, self.t == self.last_step
        if self.t < GATES:
            reward, is_over = 0.2 / GATES * (action == self.lit), action != self.lit
        elif is_over:
            reward = 0.8 * (action == self.key)
        self.t += 1
        return self.draw(), float(reward), bool(is_over), False, {}

    def draw(self):
        picture = np.full((SIDE, SIDE, 3), 30, np.uint8)
        if self.t < GATES:
            self.lit = self.np_random.integers(4)
            row, column = SIDE // 2 * np.array(divmod(self.lit, 2)) + self.np_random.integers(SIDE // 2 - MARK, size=2)
            picture[row : row + MARK, column : column + MARK] = (220, 60, 30)
        elif self.t == GATES:
            row, column = self.np_random.integers(SIDE - MARK, size=2) if self.anywhere else [(SIDE - MARK) // 2] * 2
            picture[row : row + MARK, column : column + MARK][KEYS[self.key]] = (30, 160, 250)
        elif self.t == self.last_step:
            picture[:6] = 200
        return picture


gym.register("Vault-v0", entry_point=Vault, reward_threshold=0.95)
