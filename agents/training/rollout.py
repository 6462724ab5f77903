"""Experience, kept so that the agent can be replayed over it exactly."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from reconmem.agents.models.base import State
from reconmem.agents.networks.observations import Batch
from reconmem.agents.policy import Situation
from reconmem.agents.trees import tree_index, tree_map, tree_stack


class Step(NamedTuple):
    """Each is [env, ...], or [time, env, ...] once stacked."""

    situation: Situation
    operations: Tensor
    actions: Tensor
    log_prob: Tensor  # of the action and, once the head is released, of its operations too
    value: Tensor
    reward: Tensor  # the environment's own
    done: Tensor
    final_value: Tensor  # of the last observation of a truncated episode; otherwise 0
    real: Tensor  # false where a vector environment spent the step on a reset


class Minibatch(NamedTuple):
    """Gradient windows side by side: [time, window, ...]."""

    steps: Step
    advantages: Tensor
    returns: Tensor
    weights: Tensor  # sum to 1; 0 on idle steps and past the end of the rollout
    state: State  # [window, ...], at each window's start


class Rollout:
    """Steps of all environments, and a copy of the agent's state at the start of every gradient window."""

    steps: Step
    states: State  # [window, env, ...]
    errors: Tensor  # [time, env], one-step temporal-difference errors
    advantages: Tensor
    returns: Tensor

    def __init__(self, window: int) -> None:
        self.window = window
        self.observations: list[Batch] = []
        self._steps: list[Step] = []
        self._states: list[State] = []

    def begin_step(self, observations: Batch, state: State) -> None:
        if len(self._steps) % self.window == 0:
            self._states.append(tree_map(torch.clone, state))
        self.observations.append(observations)

    def end_step(self, step: Step) -> None:
        self._steps.append(step)

    def close(self) -> None:
        self.steps, self.states = tree_stack(self._steps), tree_stack(self._states)
        self._steps, self._states = [], []

    def estimate_advantages(self, costs: Tensor, last_value: Tensor, gamma: float, gae_lambda: float) -> None:
        """Generalised advantage estimation over environment steps. `costs` [time, env] come off the rewards."""
        steps = self.steps
        next_value = torch.cat([steps.value[1:], last_value.unsqueeze(0)])
        self.errors = (
            steps.reward - costs + gamma * torch.where(steps.done, steps.final_value, next_value) - steps.value
        )
        self.advantages = self.errors.clone()
        for time in reversed(range(len(self.errors) - 1)):
            self.advantages[time] += gamma * gae_lambda * ~steps.done[time] * self.advantages[time + 1]
        self.returns = self.advantages + steps.value

    def standardise_advantages(self, floor: Tensor) -> None:
        real = self.advantages[self.steps.real]
        self.advantages = (self.advantages - real.mean()) / real.std(correction=0).maximum(floor)

    def minibatches(self, batch_size: int, generator: torch.Generator | None) -> Iterator[Minibatch]:
        """Every window once, in random order, or in order of time if there is no `generator`."""
        length, n_envs = self.errors.shape
        count = -(-length // self.window) * n_envs
        order = torch.arange(count) if generator is None else torch.randperm(count, generator=generator)
        for chosen in order.to(self.errors.device).tensor_split(min(count, max(1, length * n_envs // batch_size))):
            yield self._windows(chosen // n_envs, chosen % n_envs)

    def _windows(self, windows: Tensor, envs: Tensor) -> Minibatch:
        length = len(self.errors)
        times = windows * self.window + torch.arange(min(self.window, length), device=windows.device).unsqueeze(1)
        index = times.clamp(max=length - 1), envs
        real = (times < length) & self.steps.real[index]
        columns = tree_index((self.steps, self.advantages, self.returns), index)
        return Minibatch(*columns, real / real.sum().clamp(min=1), tree_index(self.states, (windows, envs)))
