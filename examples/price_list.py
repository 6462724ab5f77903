"""Continuous recall: see six goods, each a random vector with a price, then name the price of three of them."""

import gymnasium as gym
import numpy as np

GOODS, FEATURES, QUESTIONS, DEAREST = 6, 8, 3, 50.0


class PriceList(gym.Env):
    observation_space = gym.spaces.Dict(
        good=gym.spaces.Box(-1, 1, (FEATURES,)), price=gym.spaces.Box(0, DEAREST, (1,)), asked=gym.spaces.Discrete(2)
    )
    action_space = gym.spaces.Box(0, DEAREST, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        goods = self.np_random.normal(size=(GOODS, FEATURES)).astype(np.float32)
        self.goods = goods / np.linalg.norm(goods, axis=1, keepdims=True)
        self.prices = self.np_random.uniform(0, DEAREST, (GOODS, 1)).astype(np.float32)
        self.order = [*range(GOODS), *self.np_random.choice(GOODS, QUESTIONS, replace=False), 0]
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        error = abs(action - self.prices[self.order[self.t]]).item() / DEAREST
        reward = (1 - 4 * error) / QUESTIONS if self.t >= GOODS else 0.0  # 0 on average for the best fixed price
        self.t += 1
        return self.observe(), reward, self.t == GOODS + QUESTIONS, False, {}

    def observe(self):
        good, asked = self.order[self.t], self.t >= GOODS
        return {"good": self.goods[good], "price": self.prices[good] * (not asked), "asked": int(asked)}


gym.register("PriceList-v0", entry_point=PriceList)
