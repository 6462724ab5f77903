"""How far back a reward is credited, when the critic cannot tell which step earned it.

Credit that fades quickly has little noise, and is enough wherever reward follows its action or the critic sees it
coming. Neither holds for an answer that is recalled now and marked later. So a run that has stalled reaches further.
"""

from dataclasses import dataclass

from reconmem.agents.training.withholding import FEWEST_EPISODES, Returns

PATIENCE = 50_000  # steps without progress before the reach grows, and then for it to grow in full
RARE, DENSE = 0.15, 0.3  # shares of the steps that are a surprise. Where it is high, a long reach gathers only noise
ROLLOUT_STEPS = (1, 32, 48)  # of each copy, as the reach grows
LARGEST_FAR_SHARE = 0.7


@dataclass
class Horizon:
    record: float | None = None  # of the mean return
    record_step: int = 0
    stalled: float = 0.0  # from 0 to 1. It never falls, since it may be why the run is making progress again
    density: float = 1.0  # of the critic's errors, smoothed

    @property
    def reach(self) -> float:
        return self.stalled * min(max((DENSE - self.density) / (DENSE - RARE), 0), 1)

    @property
    def shortest_rollout(self) -> int:
        """A rollout must hold both an action and its reward."""
        return ROLLOUT_STEPS[round(self.reach * (len(ROLLOUT_STEPS) - 1))]

    @property
    def far_share(self) -> float:
        """Of the actor's advantage, the part that looks as far ahead as the critic's target."""
        return LARGEST_FAR_SHARE * self.reach

    @property
    def blame(self) -> float:
        """How far a later surprise is put down to a step. If nearly every step surprises, every step may matter."""
        return max(self.reach, self.density**4)

    def note(self, returns: Returns, density: float, steps: int, rollout_size: int) -> None:
        self.density += 0.2 * (density - self.density)
        if returns.count < FEWEST_EPISODES:
            return
        if self.record is None or returns.mean > self.record + 3 * returns.error:
            self.record, self.record_step = returns.mean, steps
        elif steps - self.record_step > max(PATIENCE, self.record_step):
            self.stalled = min(self.stalled + rollout_size / PATIENCE, 1)
