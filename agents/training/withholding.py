"""Withhold the reward from the agent's inputs in some episodes, since Stable-Baselines3's tools never pass it."""

import math
from dataclasses import dataclass, field

WITHHELD_SHARE = 0.25  # of training episodes
FEWEST_EPISODES, REMEMBERED_EPISODES = 30, 1000
NOTABLE = 0.05  # of the mean return's size


@dataclass
class Returns:
    """The mean and variance of recent episodes' returns."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0

    @property
    def error(self) -> float:
        """The mean's standard error."""
        return math.sqrt(self.variance / self.count)

    def add(self, value: float, remembered: int = REMEMBERED_EPISODES) -> None:
        self.count = min(self.count + 1, remembered)
        gap = value - self.mean
        self.mean += gap / self.count
        self.variance += (gap * (value - self.mean) - self.variance) / self.count


@dataclass
class Withholding:
    told: Returns = field(default_factory=Returns)
    withheld: Returns = field(default_factory=Returns)

    def add(self, episode_return: float, was_withheld: bool) -> None:
        """Both means cover the same stretch of training, or progress alone would set them apart."""
        if was_withheld:
            self.withheld.add(episode_return, round(REMEMBERED_EPISODES * WITHHELD_SHARE / (1 - WITHHELD_SHARE)))
        else:
            self.told.add(episode_return)

    @property
    def matters(self) -> bool:
        """Whether the agent plays clearly worse when it is not told its rewards."""
        if min(self.told.count, self.withheld.count) < FEWEST_EPISODES:
            return False
        error = math.hypot(self.told.error, self.withheld.error)
        return self.told.mean - self.withheld.mean > max(4 * error, NOTABLE * abs(self.told.mean))

    @property
    def advice(self) -> str:
        return (
            f"in training this agent scored {self.told.mean:.3g} when told its rewards, and {self.withheld.mean:.3g} "
            "when not: pass reward= to predict, or give Stable-Baselines3's tools RewardRelay(env, model)"
        )
