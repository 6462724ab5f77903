"""Withhold the reward from the agent's inputs in some episodes, since Stable-Baselines3's tools never pass it."""

import math
from dataclasses import dataclass, field

WITHHELD_SHARE = 0.25  # of training episodes
REMEMBERED_EPISODES = 1000
NOTABLE = 0.05  # of the mean return's size


@dataclass
class Returns:
    """The mean and variance of recent episodes' returns."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0

    def add(self, value: float) -> None:
        self.count = min(self.count + 1, REMEMBERED_EPISODES)
        gap = value - self.mean
        self.mean += gap / self.count
        self.variance += (gap * (value - self.mean) - self.variance) / self.count


@dataclass
class Withholding:
    told: Returns = field(default_factory=Returns)
    withheld: Returns = field(default_factory=Returns)

    @property
    def matters(self) -> bool:
        """Whether the agent plays clearly worse when it is not told its rewards."""
        if min(self.told.count, self.withheld.count) < 30:
            return False
        error = math.sqrt(sum(each.variance / each.count for each in (self.told, self.withheld)))
        return self.told.mean - self.withheld.mean > max(4 * error, NOTABLE * abs(self.told.mean))
