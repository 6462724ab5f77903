"""The task network's last layer (§2.2.4): a distribution over any supported action space."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Normal

from reconmem.errors import InputError, check_range

IMPOSSIBLE = -1e9
MOST_JOINT_CHOICES, MOST_CHOICES = 256, 2**24
LOG_STD_GAIN = 5.0  # at Adam's own pace, exploration would take hundreds of rollouts to narrow


def sample_categorical(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """Sample along the last axis. The noise is drawn on the CPU, so one generator serves every device."""
    below = logits.softmax(-1).cumsum(-1)
    draws = 1 - torch.rand(*logits.shape[:-1], 1, generator=generator).to(logits.device)  # never 0, so never a mask's
    return (below < draws * below[..., -1:]).sum(-1)


class Actions(nn.Module, ABC):
    """Actions are [..., dimension] tensors until `to_env`. The network supplies `size` numbers for each step."""

    size: int
    dtype: torch.dtype  # of the action space
    pays_for_entropy: bool  # by default
    reaches = 1  # sets of actions that a fact about one can vote for
    numbers = range(0)  # that the actions are, in a Discrete space

    @abstractmethod
    def parametrise(self, outputs: Tensor, allowed: Tensor) -> Tensor:
        """The distribution's parameters, from `outputs` [..., size] and the action mask [..., size or 0]."""

    @abstractmethod
    def sample(self, parameters: Tensor, generator: torch.Generator | None) -> Tensor: ...

    @abstractmethod
    def mode(self, parameters: Tensor) -> Tensor: ...

    @abstractmethod
    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self, parameters: Tensor) -> Tensor: ...

    @abstractmethod
    def barrier(self, parameters: Tensor) -> Tensor:
        """A penalty that keeps the parameters where sampling can still find a better action."""

    def count_votes(self, votes: Tensor, facts: Tensor) -> Tensor:
        """votes [..., reach, fact], facts [..., fact, size] → [..., size]"""
        return (votes.mT * facts).sum(-2)

    def shortfall(self, parameters: Tensor, floor: float) -> Tensor:
        """How far the choices' log-probabilities fall below `floor` times an even share."""
        return parameters.new_zeros(parameters.shape[:-1])

    @abstractmethod
    def features(self, actions: Tensor) -> Tensor:
        """[..., dimension] → [..., size], as a network's input."""

    @abstractmethod
    def members(self, actions: Tensor) -> Tensor:
        """[batch, dimension] → members of the action space, on the CPU."""

    @abstractmethod
    def distribution(self, parameters: Tensor) -> Distribution: ...

    def to_env(self, actions: Tensor) -> NDArray[Any]:
        return self.members(actions).numpy()


class Choices(Actions):
    """Independent categorical choices, for Discrete, MultiDiscrete and MultiBinary spaces."""

    exists: Tensor
    offsets: Tensor  # [dimension], of its first choice among all
    pays_for_entropy = True

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        super().__init__()
        counts, starts = categories(space)
        self.dtype, self.starts = _dtype(space), _constant(starts)
        self.size = int(counts.sum())
        if isinstance(space, spaces.Discrete):
            self.numbers = range(int(starts), int(starts) + self.size)
        check_range("the action's dimensions × its most choices", counts.size * int(counts.max()), 1, MOST_CHOICES)
        exists = np.arange(counts.max()) < counts.reshape(-1, 1)  # [dimension, choice]
        self.register_buffer("exists", torch.as_tensor(exists), persistent=False)
        self.register_buffer("offsets", torch.as_tensor(counts.cumsum() - counts.ravel()), persistent=False)

    def parametrise(self, outputs: Tensor, allowed: Tensor) -> Tensor:
        """Log-probabilities [..., dimension, choice]."""
        if allowed.shape[-1]:
            outputs = outputs.masked_fill(~allowed, IMPOSSIBLE)
        if self.exists.numel() == self.size:
            return outputs.unflatten(-1, self.exists.shape).log_softmax(-1)
        padded = outputs.new_full((*outputs.shape[:-1], *self.exists.shape), 2 * IMPOSSIBLE)
        return padded.masked_scatter(self.exists, outputs).log_softmax(-1)

    def sample(self, parameters: Tensor, generator: torch.Generator | None) -> Tensor:
        return sample_categorical(parameters, generator)

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters.argmax(-1)

    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor:
        return parameters.gather(-1, actions.unsqueeze(-1)).sum((-2, -1))

    def entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum((-2, -1))

    def barrier(self, parameters: Tensor) -> Tensor:
        """−mean log π over the choices that are allowed."""
        possible = parameters > IMPOSSIBLE / 2
        return -((parameters * possible).sum(-1) / possible.sum(-1)).sum(-1)

    def shortfall(self, parameters: Tensor, floor: float) -> Tensor:
        possible = parameters > IMPOSSIBLE / 2
        choices = possible.sum(-1, keepdim=True)
        return (((floor / choices).log() - parameters).relu() * possible / choices).sum((-2, -1))

    def features(self, actions: Tensor) -> Tensor:
        return torch.zeros(*actions.shape[:-1], self.size, device=actions.device).scatter_(
            -1, actions + self.offsets, 1
        )

    def members(self, actions: Tensor) -> Tensor:
        return (actions.cpu().reshape(-1, *self.starts.shape) + self.starts).to(self.dtype)

    def distribution(self, parameters: Tensor) -> Distribution:
        return Categorical(logits=parameters.squeeze(-2))


class JointChoice(Choices):
    """One choice among all the combinations of a small MultiDiscrete space, such as the cells of a board.

    What is known of a cell also votes for the cells beside it, and for those at its corners.
    """

    reaches = 3
    neighbours: Tensor  # [reach × choice, choice]
    combinations: Tensor  # [choice, dimension], as columns of an action mask

    def __init__(self, space: spaces.MultiDiscrete) -> None:
        counts, starts = categories(space)
        super().__init__(spaces.MultiDiscrete([int(counts.prod())]))
        choices = np.argwhere(np.ones(counts.ravel().tolist()))
        self.dtype, self.table = _dtype(space), _constant(choices.reshape(-1, *counts.shape) + starts)
        columns = choices + counts.cumsum() - counts.ravel()
        self.register_buffer("combinations", torch.as_tensor(columns), persistent=False)
        gaps = np.square(choices[:, None] - choices).sum(2)
        neighbours = np.concatenate([gaps == reach for reach in range(self.reaches)])
        self.register_buffer("neighbours", torch.as_tensor(neighbours).float(), persistent=False)

    def count_votes(self, votes: Tensor, facts: Tensor) -> Tensor:
        return (votes @ facts).flatten(-2) @ self.neighbours

    def parametrise(self, outputs: Tensor, allowed: Tensor) -> Tensor:
        return super().parametrise(outputs, allowed[..., self.combinations].all(-1) if allowed.shape[-1] else allowed)

    def members(self, actions: Tensor) -> Tensor:
        return self.table[actions.cpu()[:, 0]].to(self.dtype)


class Gaussian(Actions):
    """For a Box. Where both bounds are finite, -1 and 1 stand for them, so exploration fits any units."""

    bounded: Tensor
    pays_for_entropy = False  # noise beyond the bounds is clipped at no cost, so a bonus would inflate it for ever

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.size, self.dtype = math.prod(space.shape), _dtype(space)
        self.raw_log_std = nn.Parameter(torch.full((self.size,), -0.5 / LOG_STD_GAIN))
        low, high = space.low.astype(float), space.high.astype(float)
        bounded = (low > -1e30) & (high < 1e30)
        self.register_buffer("bounded", torch.as_tensor(bounded.ravel()), persistent=False)
        self.low, self.high = _constant(low), _constant(high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.centre, self.radius = _constant((high + low) / 2), _constant((high - low) / 2)

    @property
    def log_std(self) -> Tensor:
        return (LOG_STD_GAIN * self.raw_log_std).clamp(-5, 1)

    def parametrise(self, outputs: Tensor, allowed: Tensor) -> Tensor:
        return outputs

    def sample(self, parameters: Tensor, generator: torch.Generator | None) -> Tensor:
        return parameters + self.log_std.exp() * torch.randn(parameters.shape, generator=generator).to(parameters)

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters

    def log_prob(self, parameters: Tensor, actions: Tensor) -> Tensor:
        return self.distribution(parameters).log_prob(actions).sum(-1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return self.distribution(parameters).entropy().sum(-1)

    def barrier(self, parameters: Tensor) -> Tensor:
        """How many deviations the mean lies outside the bounds, squared."""
        return ((parameters.abs() - 1).relu() * self.bounded / self.log_std.exp().detach()).square().sum(-1)

    def features(self, actions: Tensor) -> Tensor:
        return actions.clamp(-1, 1).where(self.bounded, actions)

    def members(self, actions: Tensor) -> Tensor:
        values = self.centre + self.radius * actions.cpu().reshape(-1, *self.centre.shape).double()
        values = values if self.dtype.is_floating_point else values.round()
        return values.maximum(self.low).minimum(self.high).to(self.dtype)

    def distribution(self, parameters: Tensor) -> Distribution:
        return Normal(parameters, self.log_std.exp())


def _constant(values: NDArray[Any]) -> Tensor:
    """It stays on the CPU, beside the environment."""
    return torch.from_numpy(np.array(values))


def _dtype(space: spaces.Space[Any]) -> torch.dtype:
    return _constant(np.zeros(0, space.dtype)).dtype


def categories(space: spaces.Space[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """How many values each element of a discrete space takes, and the lowest of them."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.n, np.int64), np.array(space.start, np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.astype(np.int64), space.start.astype(np.int64)
    assert isinstance(space, spaces.MultiBinary)
    return np.full(space.shape, 2), np.zeros(space.shape, np.int64)


def actions_for(space: spaces.Space[Any], joint: bool = True) -> Actions:
    if (
        joint
        and isinstance(space, spaces.MultiDiscrete)
        and math.prod(space.nvec.ravel().tolist()) <= MOST_JOINT_CHOICES
    ):
        return JointChoice(space)
    if isinstance(space, spaces.Box):
        return Gaussian(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Choices(space)
    raise InputError(f"cannot act in a {type(space).__name__} space: use Discrete, MultiDiscrete, MultiBinary or Box")
