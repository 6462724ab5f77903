"""While reward is too rare to learn from, prefer the actions that lead to something not yet seen in the episode.

The fewer episodes have seen it, the better. So the agent keeps visiting a corner that it has no reason to pass.
It only tilts the advantages. So it has no unit, and neither the critic nor a reported return includes it.
"""

import math
import zlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reconmem.agents.networks.observations import Batch
from reconmem.agents.training.rollout import discounted_sums

FADING = 0.9  # of the credit for something new, with each step further back
PLENTY = 0.2  # a share of the steps that are paid
ROOMY_EPISODE = 10  # steps. In half as many there is nowhere to go, and novelty is only a distraction
LIFETIME = 1_000_000  # steps; in some tasks nothing is ever paid
LEAST_WEIGHT = 0.02
COUNTERS = 2**22  # which observations share by their checksums
RAREST = 4  # times the usual worth of something new
MOST_SEEN = 10_000  # observations of an episode, after which its record starts afresh


class Novelty:
    def __init__(self, n_envs: int) -> None:
        self.seen: list[set[int]] = [set() for _ in range(n_envs)]  # checksums
        self.visits = np.zeros(COUNTERS, np.float32)  # the episodes that have seen each
        self.is_paid, self.was_paid = np.zeros((2, n_envs), bool)  # each copy's episode, and its last
        self.paid_steps = self.last_steps = 0.0  # their shares, smoothed
        self.weight = 1.0

    def note(self, observations: Batch, rewards: NDArray[np.float32], dones: NDArray[np.bool_], steps: int) -> Tensor:
        """After a step, [env]: 1 / √visits where it led to something new, otherwise 0, and NaN if that is not asked."""
        self.paid_steps += 0.05 * (float(np.mean(rewards > 0)) - self.paid_steps)
        self.last_steps += 0.05 * (float(np.mean(dones)) - self.last_steps)
        self.is_paid |= rewards > 0
        self.was_paid[dones], self.is_paid[dones] = self.is_paid[dones], False
        unpaid = 1 - float(np.mean(self.is_paid | self.was_paid))
        room = min(max(2 - self.last_steps * ROOMY_EPISODE, 0), 1)
        self.weight = max(1 - self.paid_steps / PLENTY, 0) * unpaid * room * math.exp(-steps / LIFETIME)
        for env in dones.nonzero()[0].tolist():
            self.seen[env].clear()
        rarity = np.full(len(dones), np.nan, np.float32)
        for env, seen in enumerate(self.seen) if self.weight > LEAST_WEIGHT else ():
            checksum = 0
            for part in observations.values():
                checksum = zlib.crc32(part[env].tobytes(), checksum)
            self.visits[checksum % COUNTERS] += (is_new := checksum not in seen)
            if seen:
                rarity[env] = is_new / math.sqrt(self.visits[checksum % COUNTERS])
            if len(seen) == MOST_SEEN:
                seen.clear()
            seen.add(checksum)
        return torch.from_numpy(rarity)

    def advantages(self, rarity: Tensor, done: Tensor) -> Tensor:
        """[time, env]. It counts from the mean, so it gives no reason to end an episode or to draw one out."""
        worth = (rarity / rarity[rarity > 0].mean().nan_to_num(1)).clamp(max=RAREST)
        return self.weight * discounted_sums((worth - worth.nanmean()).nan_to_num(0), FADING * ~done)
