"""Experience, kept so that the agent can be replayed over it exactly."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from reconmem.agents.models.base import ReadRecord, State
from reconmem.agents.networks.observations import Batch
from reconmem.agents.policy import Situation
from reconmem.agents.trees import tree_index, tree_map, tree_stack

CRITIC_LAMBDA = 0.95


class Step(NamedTuple):
    """Each is [env, ...], or [time, env, ...] once stacked."""

    situation: Situation
    operations: Tensor
    slots: Tensor | None
    actions: Tensor
    log_prob: Tensor  # of the action and its operations together
    value: Tensor
    reward: Tensor  # the environment's own
    done: Tensor
    real: Tensor  # false where a vector environment spent the step on a reset


class Minibatch(NamedTuple):
    """Gradient windows side by side: [time, window, ...]."""

    steps: Step
    advantages: Tensor
    returns: Tensor
    later_errors: Tensor
    weights: Tensor  # sum to 1; 0 on idle steps and past the end of the rollout
    state: State  # [window, ...], at each window's start


class Rollout:
    """Steps of all environments, and a copy of the agent's state at the start of every gradient window."""

    steps: Step
    states: State  # [window, env, ...]
    final_values: Tensor  # [time + 1, env], of each truncated episode's last observation or NaN, then the rollout's
    advantages: Tensor  # [time, env]
    returns: Tensor
    later_errors: Tensor  # the part of the critic's error that came after the step's own

    def __init__(self, window: int) -> None:
        self.window = window
        self.observations: list[Batch] = []
        self.reads: list[tuple[int, ReadRecord]] = []  # with their times, if they are recorded
        self._steps: list[Step] = []
        self._states: list[State] = []

    def begin_step(self, observations: Batch, state: State) -> None:
        if len(self._steps) % self.window == 0:
            self._states.append(tree_map(torch.clone, state))
        self.observations.append(observations)

    def end_step(self, step: Step) -> None:
        self._steps.append(step)

    def close(self, final_values: Tensor) -> None:
        self.final_values = final_values
        self.steps, self.states = tree_stack(self._steps), tree_stack(self._states)
        self._steps, self._states = [], []

    def estimate_advantages(self, gamma: float, gae_lambda: float) -> None:
        """Generalised advantage estimation over environment steps.

        The critic's targets look far ahead, so that late rewards reach it soon. The actor can then lean on it.
        """
        steps = self.steps
        next_value = torch.cat([steps.value[1:], self.final_values[-1:]])
        # A truncated episode's last state is never played, so nothing corrects its value. Trusted above that of the
        # state before, it can grow without limit, and the agent learns to stall until the time is up.
        final_value = self.final_values[:-1].minimum(steps.value).nan_to_num(0)
        errors = steps.reward + gamma * torch.where(steps.done, final_value, next_value) - steps.value
        lambdas = errors.new_tensor([[gae_lambda], [max(gae_lambda, CRITIC_LAMBDA)]])
        sums, decays = errors.unsqueeze(1).repeat(1, 2, 1), gamma * lambdas * ~steps.done.unsqueeze(1)
        for time in reversed(range(len(errors) - 1)):
            sums[time].addcmul_(decays[time], sums[time + 1])
        self.advantages, self.returns = sums[:, 0], sums[:, 1] + steps.value
        self.later_errors = sums[:, 1] - errors

    def minibatches(self, batch_size: int, generator: torch.Generator | None) -> Iterator[Minibatch]:
        """Every window once, in random order, or in order of time if there is no `generator`."""
        length, n_envs = self.returns.shape
        count = -(-length // self.window) * n_envs
        order = torch.arange(count) if generator is None else torch.randperm(count, generator=generator)
        for chosen in order.to(self.returns.device).tensor_split(min(count, max(1, length * n_envs // batch_size))):
            yield self._windows(chosen // n_envs, chosen % n_envs)

    def _windows(self, windows: Tensor, envs: Tensor) -> Minibatch:
        length = len(self.returns)
        times = windows * self.window + torch.arange(min(self.window, length), device=windows.device).unsqueeze(1)
        index = times.clamp(max=length - 1), envs
        real = (times < length) & self.steps.real[index]
        columns = tree_index((self.steps, self.advantages, self.returns, self.later_errors), index)
        return Minibatch(*columns, real / real.sum().clamp(min=1), tree_index(self.states, (windows, envs)))
