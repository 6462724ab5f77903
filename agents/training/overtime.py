"""A ceiling on what an episode that ran out of time is thought to have had coming.

Its last state is never played, so nothing corrects that state's value. The critic copies it from the step before, whose
target it then is. Left alone, the last reward seems to repeat for ever, and the agent gives up real rewards to earn it.
"""

import math
from dataclasses import dataclass


@dataclass
class Overtime:
    best_finished: float = -math.inf  # of the returns of terminated episodes,
    best_unfinished: float = -math.inf  # and of truncated ones

    def add(self, episode_return: float, truncated: bool) -> None:
        if truncated:
            self.best_unfinished = max(self.best_unfinished, episode_return)
        else:
            self.best_finished = max(self.best_finished, episode_return)

    def ceiling(self, mean_reward: float, gamma: float) -> float:
        """The mean reward for ever. Where the best episodes are those that finish, good play would soon end."""
        steps = 1 if self.best_finished > self.best_unfinished else 1 / max(1 - gamma, 1e-6)
        return max(mean_reward, 0) * steps
