"""Retrace a route: be led through 5 to 15 turns, then undo them in reverse order. A wrong turn ends the episode."""

import gymnasium as gym

DIRECTIONS, SHORTEST, LONGEST = 4, 5, 15
TURN_BACK, IN_THE_DARK = DIRECTIONS, DIRECTIONS + 1  # the other observations are the turns taken


class WayBack(gym.Env):
    observation_space = gym.spaces.Discrete(DIRECTIONS + 2)
    action_space = gym.spaces.Discrete(DIRECTIONS)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.route = self.np_random.integers(DIRECTIONS, size=self.np_random.integers(SHORTEST, LONGEST + 1)).tolist()
        self.t = 0
        return self.route[0], {}

    def step(self, action):
        self.t += 1
        length = len(self.route)
        if self.t <= length:
            return self.route[self.t] if self.t < length else TURN_BACK, 0.0, False, False, {}
        is_right = bool(action == (self.route[2 * length - self.t] + 2) % DIRECTIONS)
        return IN_THE_DARK, is_right / length, not is_right or self.t == 2 * length, False, {}


gym.register("WayBack-v0", entry_point=WayBack)
