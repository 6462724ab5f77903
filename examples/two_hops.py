"""Two memories chained: hear who holds which box and which room each box is in, then say where someone is."""

import gymnasium as gym
import numpy as np

PEOPLE = BOXES = ROOMS = 6
FACTS = 4  # of each kind


class TwoHops(gym.Env):
    observation_space = gym.spaces.MultiDiscrete([PEOPLE + 1, BOXES + 1, ROOMS + 1])  # 0 is "not mentioned"
    action_space = gym.spaces.Discrete(ROOMS)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        people, boxes, rooms = (1 + self.np_random.permutation(kinds)[:FACTS] for kinds in (PEOPLE, BOXES, ROOMS))
        none = np.zeros(FACTS, int)
        facts = np.concatenate([np.stack([people, boxes, none], 1), np.stack([none, boxes, rooms], 1)])
        self.story = [*self.np_random.permutation(facts), np.array([people[0], 0, 0])]
        self.answer = rooms[0] - 1
        return self.story.pop(0), {}

    def step(self, action):
        if self.story:
            return self.story.pop(0), 0.0, False, False, {}
        return np.zeros(3, int), float(action == self.answer), True, False, {}


gym.register("TwoHops-v0", entry_point=TwoHops)
