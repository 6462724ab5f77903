"""Experience, kept so that the agent can be replayed over it exactly."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from reconmem.agents.models.base import ReadRecord, State
from reconmem.agents.networks.observations import Batch, joined
from reconmem.agents.policy import Situation
from reconmem.agents.training.overtime import Overtime
from reconmem.agents.trees import tree_index, tree_map, tree_stack
from reconmem.memory.banks.reconstructive import Recalled

CRITIC_LAMBDA, ACTOR_LAMBDA = 0.95, 0.7


def discounted_sums(values: Tensor, decays: Tensor) -> Tensor:
    """sum[t] = values[t] + decays[t] × sum[t + 1]. Both are [time, ...]."""
    sums = values.clone(memory_format=torch.contiguous_format)
    for time in reversed(range(len(sums) - 1)):
        sums[time].addcmul_(decays[time], sums[time + 1])
    return sums


def density_of(errors: Tensor) -> float:
    """About the share of them that is not small: 1 if they are Gaussian."""
    return (math.pi / 2 * errors.abs().mean().square() / errors.square().mean()).nan_to_num(0).clamp(max=1).item()


def actor_lambda(errors: Tensor, rewards: Tensor) -> float:
    """Where most steps are surprised by their own reward, later errors are mostly the noise of later choices.

    Where every step is paid alike, only how soon an episode ends tells good from bad, and that shows late.
    """
    if rewards.min() == rewards.max() != 0:
        return CRITIC_LAMBDA
    explained = torch.stack([errors.flatten(), rewards.flatten()]).corrcoef()[0, 1].square()
    return ACTOR_LAMBDA * (1 - explained.nan_to_num(0).item() * density_of(errors))


def eventfulness(rewards: Tensor, ended: Tensor, gamma: float) -> float:
    """The deviation of the errors of a critic that has one value for every state.

    It is 0 if every step was paid alike and none was the last. A real critic's errors are then only noise.
    """
    value = rewards.mean() / (1 - gamma * (1 - ended.mean()) + 1e-6)
    return (rewards - gamma * value * ended).std(correction=0).item()


class Step(NamedTuple):
    """Each is [env, ...], or [time, env, ...] once stacked."""

    situation: Situation
    operations: Tensor
    slots: Tensor | None
    recalled: Recalled | None
    actions: Tensor
    log_prob: Tensor  # of the action and its operations together
    value: Tensor
    reward: Tensor  # the environment's own
    done: Tensor
    timed_out: Tensor
    real: Tensor  # false where there is nothing to train on: a greedy step, or one that was spent on a reset
    rarity: Tensor  # of what it led to, if that was new to the episode


class Minibatch(NamedTuple):
    """Gradient windows side by side: [time, window, ...]."""

    steps: Step
    advantages: Tensor
    returns: Tensor
    later_errors: Tensor
    weights: Tensor  # sum to 1; 0 on idle steps and past the end of the rollout
    state: State  # [window, ...], at each window's start
    observations: Batch | None  # [time × window, ...], if they are to be encoded again


class Rollout:
    """Steps of all environments, and a copy of the agent's state at the start of every gradient window."""

    steps: Step
    states: State  # [window, env, ...]
    final_values: Tensor  # [time + 1, env], of each truncated episode's last observation or NaN, then the rollout's
    gae_lambda: float  # the actor's
    density: float  # of the critic's errors
    advantages: Tensor  # [time, env]
    novelty: Tensor  # to add to them, once they are standardised
    returns: Tensor
    later_errors: Tensor  # the part of the critic's error that came after the step's own

    def __init__(self, window: int, encodes_again: bool = False) -> None:
        """If a replay `encodes_again`, so that reward can train the encoder, the steps need not keep their traces."""
        self.window, self.encodes_again = window, encodes_again
        self.observations: list[Batch] = []
        self.reads: list[tuple[int, ReadRecord]] = []  # with their times, if they are recorded
        self._steps: list[Step] = []
        self._states: list[State] = []

    def begin_step(self, observations: Batch, state: State) -> None:
        if len(self._steps) % self.window == 0:
            self._states.append(tree_map(torch.clone, state))
        self.observations.append(observations)

    def end_step(self, step: Step) -> None:
        if self.encodes_again:
            percept = step.situation.percept
            blank = tree_map(lambda part: part.new_zeros(len(part), 0), percept.trace)
            step = step._replace(situation=step.situation._replace(percept=percept._replace(trace=blank)))
        self._steps.append(step)

    def close(self, final_values: Tensor) -> None:
        self.final_values = final_values
        self.steps, self.states = tree_stack(self._steps), tree_stack(self._states)
        self._steps, self._states = [], []

    @functools.cached_property
    def all_observations(self) -> Batch:
        """[time × env, ...]"""
        return joined(self.observations)

    def estimate_advantages(
        self, gamma: float, gae_lambda: float | None, overtime: Overtime, far_share: float = 0.0
    ) -> None:
        """Generalised advantage estimation over environment steps.

        The critic's targets look far ahead, so that late rewards reach it soon. The actor can then lean on it,
        except for a `far_share` of its advantage.
        """
        steps = self.steps
        next_value = torch.cat([steps.value[1:], self.final_values[-1:]])
        final_value, ceiling = self.final_values[:-1], overtime.ceiling(steps.reward.mean().item(), gamma)
        final_value = final_value.clamp(max=ceiling).where(steps.timed_out, final_value).nan_to_num(0)
        errors = steps.reward + gamma * torch.where(steps.done, final_value, next_value) - steps.value
        self.density = density_of(errors)
        self.gae_lambda = gae_lambda = actor_lambda(errors, steps.reward) if gae_lambda is None else gae_lambda
        lambdas = errors.new_tensor([[gae_lambda], [max(gae_lambda, CRITIC_LAMBDA)]])
        sums = discounted_sums(errors.unsqueeze(1).expand(-1, 2, -1), gamma * lambdas * ~steps.done.unsqueeze(1))
        self.advantages, self.returns = sums[:, 0].lerp(sums[:, 1], far_share), sums[:, 1] + steps.value
        self.later_errors = sums[:, 1] - errors

    def outcomes(self) -> Tensor:
        """[real step, 7]: its return, value, time in the episode, advantage, novelty, reward, and 1 if it was last."""
        steps, ended = self.steps, self.steps.done & self.final_values[:-1].isnan()
        columns = self.returns, steps.value, steps.situation.elapsed, self.advantages, self.novelty, steps.reward, ended
        return torch.stack([column.float() for column in columns], 2)[steps.real]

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
        observations = None
        if self.encodes_again:
            rows = (index[0] * self.returns.shape[1] + envs).flatten().cpu().numpy()
            observations = {name: part[rows] for name, part in self.all_observations.items()}
        weights = real / real.sum().clamp(min=1)
        return Minibatch(*columns, weights, tree_index(self.states, (windows, envs)), observations)
