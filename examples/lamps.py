"""Pictures, and a question afterwards: four lamps flash, the room goes dark, and a pointer asks for one's colour."""

import gymnasium as gym
import numpy as np

COLOURS = np.array([[230, 40, 40], [40, 200, 60], [50, 80, 240], [240, 220, 40], [200, 60, 220]])


class Lamps(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(len(COLOURS))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lamps = self.np_random.integers(len(COLOURS), size=4)
        self.asked = self.np_random.integers(4)
        self.dark_steps = self.np_random.integers(3, 8)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        done = bool(self.t == self.dark_steps + 1)
        reward = 10.0 if done and action == self.lamps[self.asked] else 0.0
        self.t += 1
        return self.draw(), reward, done, False, {}

    def draw(self):
        picture = self.np_random.integers(20, 40, (32, 32, 3), np.uint8)
        for corner in range(4):
            top, left = 16 * np.array(divmod(corner, 2)) + self.np_random.integers(2, 8, size=2)
            if self.t == 0:
                picture[top : top + 7, left : left + 7] = COLOURS[self.lamps[corner]]
            elif self.t == self.dark_steps + 1 and corner == self.asked:
                picture[top : top + 4, left : left + 4] = 255
        return picture


def scripted_player():
    seen = []

    def play(picture):
        corners = picture.reshape(2, 16, 2, 16, 3).max((1, 3)).reshape(4, 3).astype(int)
        if not seen:
            seen.extend(np.abs(corners[:, None] - COLOURS).sum(2).argmin(1))
        return seen[corners.sum(1).argmax()]

    return play


gym.register("Lamps-v0", entry_point=Lamps)
