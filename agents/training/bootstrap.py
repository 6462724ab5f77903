"""The critic's view of observations that are never acted on: a truncated episode's last, and a rollout's."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reconmem.agents.networks import head
from reconmem.agents.networks.observations import Batch, joined
from reconmem.agents.policy import MemoryPolicy, PolicyState
from reconmem.agents.trees import tree_map


class Bootstrap:
    """Gathers them until they make a batch. It works on copies of the state, and writes to no live bank."""

    def __init__(self, policy: MemoryPolicy, n_steps: int, n_envs: int) -> None:
        self.policy, self.n_envs = policy, n_envs
        self.values = torch.full((n_steps + 1, n_envs), torch.nan, device=policy.device)
        self.waiting: list[tuple[Any, ...]] = []

    def add(
        self,
        time: int,
        envs: NDArray[np.intp],
        batch: Batch,
        elapsed: NDArray[Any],
        rewards: NDArray[Any],
        state: PolicyState,
    ) -> None:
        """`state` is that of all environments, and the rest have just `envs`."""
        rows = torch.as_tensor(envs, device=self.policy.device)
        own = tree_map(lambda tensor: tensor.index_select(0, rows), state)
        self.waiting.append((time * self.n_envs + rows, batch, elapsed, rewards, own))
        if sum(len(places) for places, *_ in self.waiting) >= self.n_envs:
            self.finish()

    def finish(self) -> Tensor:
        """The values [time + 1, env]. They are NaN where none was added."""
        if self.waiting:
            (places, batches, elapsed, rewards, states), self.waiting = zip(*self.waiting, strict=True), []
            state = tree_map(lambda *parts: torch.cat(parts), *states) if states[1:] else states[0]
            situation = self.policy.perceive(joined(batches), np.concatenate(elapsed), np.concatenate(rewards), state)
            self.values.view(-1)[torch.cat(places)] = self.policy.decide(situation, state, head.output_only)[0].value
        return self.values
