"""Information that costs now and pays much later: buy a tip on the first step, and open a door 30 steps on."""

import gymnasium as gym

DOORS, WAIT, PRICE = 4, 30, 0.2
OFFER, WAITING, CHOOSE = DOORS, DOORS + 1, DOORS + 2  # the other observations are tips


class TipOff(gym.Env):
    observation_space = gym.spaces.Discrete(DOORS + 3)
    action_space = gym.spaces.Discrete(DOORS)  # on the offer, action 0 buys

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.prize = int(self.np_random.integers(DOORS))
        self.t = 0
        return OFFER, {}

    def step(self, action):
        self.t += 1
        if self.t == 1 and action == 0:
            return self.prize, -PRICE, False, False, {}
        if self.t > WAIT + 1:
            return WAITING, float(action == self.prize), True, False, {}
        return CHOOSE if self.t == WAIT + 1 else WAITING, 0.0, False, False, {}


gym.register("TipOff-v0", entry_point=TipOff)
