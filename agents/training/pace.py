"""How hard to learn and to explore. Both follow the run itself, so no limit on its length changes what it does."""

import math
from dataclasses import dataclass

CALM_SHARE = 0.3  # of the advantages' peak deviation; below this, learning slows in proportion
SMOOTHING, PEAK_DECAY = 0.25, 0.9995  # for each rollout
WINDFALL = 4  # times the peak; one freak reward must not make all that follows look solved
LEAST_TRUST, QUIET_STAKE = 0.05, 0.01
SMALLEST_BATCH, LARGEST_BATCH = 256, 1024


@dataclass
class Pace:
    """Adam and Muon take full steps even on pure noise, which is all that is left once a task is solved."""

    recent: float = 0.0  # the advantages' deviation, smoothed, so that a new critic's first errors set no record
    peak: float = 0.0  # the highest that `recent` has been lately
    events: float = 0.0  # the rollouts' eventfulness, smoothed,
    peak_events: float = 0.0  # and the highest that it has been lately
    stake: float = 1.0  # from 0 to 1, what is left to learn. It scales the step size and the exploration bonuses
    trust: float = 1.0  # scales the step size, so that an update does not move the policy too far

    @property
    def largest_unit(self) -> float:
        return max(self.peak, 1e-30)

    def advantage_unit(self, deviation: float) -> float:
        """Take note of a rollout's advantages, and return what to divide them by."""
        self.recent += SMOOTHING * (min(deviation, WINDFALL * self.peak or math.inf) - self.recent)
        self.peak = max(self.recent, PEAK_DECAY * self.peak)
        unit = max(deviation, CALM_SHARE * self.largest_unit)
        self.stake = deviation / unit
        return unit

    def note_events(self, eventfulness: float) -> None:
        """After `advantage_unit`. While nothing happens, as when a pole stays up, the advantages are only noise."""
        self.events = (self.events + min(eventfulness, WINDFALL * self.peak_events or math.inf)) / 2
        self.peak_events = max(self.events, PEAK_DECAY * self.peak_events)
        if self.peak_events:
            self.stake = min(self.stake, max(self.events / (CALM_SHARE * self.peak_events), QUIET_STAKE))

    def note_novelty(self, deviation: float) -> None:
        """Of what it adds to the advantages. While there is something to explore, learning is not over."""
        self.stake = max(self.stake, min(deviation / CALM_SHARE, 1))

    def note_divergence(self, kl: float, steps: int) -> None:
        """`kl` is how far an update has moved the policy.

        One that has yet to find anything hardly moves, so it keeps its full step size for as long as that takes.
        """
        change = (allowed_divergence(steps) / max(kl, 1e-9)) ** 0.1
        self.trust = min(max(self.trust * min(max(change, 0.9), 1.1), LEAST_TRUST), 1)


def allowed_divergence(steps: int) -> float:
    """It falls, so that a noisy task settles."""
    return 0.001 + 0.2 / (1 + (steps / 180_000) ** 3)


def entropy_weight(steps: int) -> float:
    return 0.02 + 0.06 * math.exp(-steps / 700_000)


def probability_floor(steps: int) -> float:
    """As a share of an even choice."""
    return 0.2 * math.exp(-steps / 400_000)


def minibatch_size(steps: int, rollout_size: int) -> int:
    """Early gradients agree, so small batches learn more from each step. Later, large ones are as good and faster.

    A rollout is split at least in two, since only a later minibatch shows how far the policy has moved.
    """
    return min(LARGEST_BATCH >> max(2 - steps // 50_000, 0), max(rollout_size // 2, SMALLEST_BATCH))
