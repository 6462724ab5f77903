"""When a run has done enough: it is solved or, if it was given no limit, it has stopped improving."""

import math

from reconmem.envs.maker import find_spec
from reconmem.scripts.runs.config import RunConfig

LEAST_PATIENCE, MOST_PATIENCE = 100_000, 1_000_000  # steps without improvement, by what is left to learn
DIP_PATIENCE = 3  # times as long


class Ending:
    """Follows a run's evaluations from step `first_step`."""

    def __init__(self, config: RunConfig, first_step: int = 0) -> None:
        self.is_open_ended = not (config.steps or config.minutes)
        self.solved_at = config.solved_at
        if self.is_open_ended and self.solved_at is None:
            self.solved_at = find_spec(config.env).reward_threshold
        self.first_step = self.record_step = first_step
        self.record, self.solved_in_a_row = -math.inf, 0
        self.reason = ""  # why the run should end, once it should

    def note(
        self, step: int, mean_return: float, error: float = 0.0, stake: float = 1.0, is_whole: bool = True
    ) -> None:
        """`error` is the mean's standard error. Only a score of whole episodes can solve a task."""
        passed = is_whole and self.solved_at is not None and mean_return >= self.solved_at
        self.solved_in_a_row = self.solved_in_a_row + 1 if passed else 0
        if mean_return > self.record + error:
            self.record, self.record_step = mean_return, step
        patience = max(LEAST_PATIENCE, MOST_PATIENCE * stake**2, self.record_step - self.first_step)
        if mean_return < self.record - 3 * error:  # greedy play can dip for a while, and should not end there
            patience *= DIP_PATIENCE
        if self.solved_in_a_row >= 2:  # one evaluation can be lucky
            self.reason = f"Solved: two evaluations in a row reached {self.solved_at:g}."
        elif self.is_open_ended and step - self.record_step >= patience:
            self.reason = f"The score has not improved in {step - self.record_step:,} steps. To train on, give --steps."
