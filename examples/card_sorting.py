"""Infer a hidden rule from reward, as in the Wisconsin test: sort by colour, shape or number. The rule changes."""

import gymnasium as gym

RULES, PILES, CARDS, RULE_LASTS = 3, 4, 60, (10, 20)


class CardSorting(gym.Env):
    observation_space = gym.spaces.MultiDiscrete([PILES] * RULES)  # the pile that each rule would pick
    action_space = gym.spaces.Discrete(PILES)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.changes_at = 0
        self.rule = self.np_random.integers(RULES)
        return self.deal(), {}

    def step(self, action):
        is_right = action == self.card[self.rule]
        self.t += 1
        return self.deal(), float(is_right) / CARDS, self.t == CARDS, False, {}

    def deal(self):
        if self.t == self.changes_at:
            self.rule = (self.rule + self.np_random.integers(1, RULES)) % RULES
            self.changes_at += self.np_random.integers(*RULE_LASTS)
        self.card = self.np_random.permutation(PILES)[:RULES]
        return self.card.copy()


gym.register("CardSorting-v0", entry_point=CardSorting)
