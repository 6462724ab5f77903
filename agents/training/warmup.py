"""When to release the head.

A head that is free from the start gives up reading before its reads are any good. So training begins with a fixed
routine, which the head imitates, and hands over once the reads are seen to earn reward.
"""

from dataclasses import dataclass

import torch

from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import PPOSettings
from reconmem.agents.training.losses import replay
from reconmem.agents.training.rollout import Rollout

MAX_IMPORTANCE = 10
SMOOTHING = 0.7


@dataclass
class Warmup:
    released: bool = False
    gain: float = 0.0  # smoothed, as is `stake`
    stake: float = 0.0
    probes: int = 0

    @property
    def usefulness(self) -> float:
        """The share of the reward that is owed to the reads."""
        return self.gain / self.stake if self.stake and self.probes > 3 else 0.0

    def consider_release(self, settings: PPOSettings, steps: int) -> None:
        overdue = settings.max_warmup_steps is not None and steps >= settings.max_warmup_steps
        self.released = self.released or overdue or self.usefulness >= settings.release_usefulness

    @torch.no_grad()
    def probe(self, policy: MemoryPolicy, rollout: Rollout) -> None:
        """Replay a rollout of the routine on other episodes' memories, and estimate what that would have lost.

        With ρ = π_misled(action) / π(action), the reward lost is E[reward × (1 − ρ)]. Silencing the reads would
        overstate it, since a read also carries the question that was put to it.
        """
        (batch,) = rollout.minibatches(rollout.errors.numel(), generator=None)
        with policy.agent.misremembering():
            log_prob = policy.actions.log_prob(replay(policy, batch).distribution, batch.steps.actions)
        importance = (log_prob - batch.steps.log_prob).exp().clamp(max=MAX_IMPORTANCE)
        rewards = batch.steps.reward * batch.weights
        self.gain = SMOOTHING * self.gain + float((rewards * (1 - importance)).sum())
        self.stake = SMOOTHING * self.stake + float(rewards.abs().sum())
        self.probes += 1
