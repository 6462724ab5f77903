"""From an observation space to the encoder's inputs: one for each picture or grid, and one vector for the rest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from reconmem.agents.networks.actions import categories
from reconmem.agents.settings import Channels
from reconmem.envs.wrappers.adapters import ACTION_MASK, flatten_space, leaves
from reconmem.errors import InputError

MAX_INPUT_SIZE = 2**22
Batch = Mapping[str, NDArray[Any]]  # a batch of observations, by part


class Part:
    """One array of an observation, and how it is turned into an input of `shape`."""

    kind: Literal["picture", "grid", "vector", "categories"]
    shape: tuple[int, ...]

    def __init__(self, name: str, space: spaces.Space[Any], channels: Channels) -> None:
        self.name, self.space = name, space
        self.raw_shape = raw = tuple(space.shape or ())
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.counts, self.starts = categories(space)
            if len(raw) in (2, 3):  # a plane for each category of each of a cell's codes
                self.counts = np.atleast_3d(self.counts).max((0, 1))
                self.kind, self.shape = "grid", (int(self.counts.sum()), *raw[:2])
            else:
                self.counts = self.counts.ravel()
                self.kind, self.shape = "categories", (int(self.counts.sum()),)
        elif len(raw) == 3:
            self.channels_first = channels == "first" or (channels == "auto" and channels_come_first(raw))
            self.kind, self.shape = "picture", raw if self.channels_first else (raw[2], *raw[:2])
        elif len(raw) == 2 and min(raw) >= 5:
            self.channels_first = True
            self.kind, self.shape = "picture", (1, *raw)
        elif len(raw) == 4 and min(raw[1:3]) >= 5:  # stacked frames [frame, row, column, channel]
            self.channels_first = False
            self.kind, self.shape = "picture", (raw[0] * raw[3], *raw[1:3])
        else:
            self.kind, self.shape = "vector", (math.prod(raw),)
        if not 0 < math.prod(self.shape) <= MAX_INPUT_SIZE:
            raise InputError(f"{name!r} makes {math.prod(self.shape):,} inputs; it must make 1 to {MAX_INPUT_SIZE:,}")

    def read(self, values: NDArray[Any]) -> Tensor:
        """[batch, *raw_shape] → [batch, *shape]"""
        if self.kind in ("grid", "categories"):
            return self._one_hot(values)
        tensor = torch.from_numpy(np.array(values, np.float32))
        if self.kind == "picture" and not self.channels_first:
            tensor = tensor.movedim(-1, -3)
        return tensor.reshape(-1, *self.shape)

    def _one_hot(self, values: NDArray[Any]) -> Tensor:
        codes = (values.astype(np.int64) - self.starts).reshape(len(values), *self.shape[1:], len(self.counts))
        if ((codes < 0) | (codes >= self.counts)).any():
            raise InputError(f"a value of {self.name!r} is outside its {type(self.space).__name__} space")
        hot = torch.from_numpy(codes + self.counts.cumsum() - self.counts)
        return torch.zeros(*hot.shape[:-1], self.shape[0]).scatter_(-1, hot, 1).movedim(-1, 1)


def channels_come_first(shape: tuple[int, ...]) -> bool:
    """Two equal neighbouring axes are the rows and columns. Failing that, the shorter end is the channels.

    A tie, as in (3, 3, 3), goes to channels last, which is Gymnasium's custom.
    """
    first, middle, last = shape
    return first != middle and (middle == last or first < last)


class ObservationReader:
    def __init__(self, space: spaces.Space[Any], channels: Channels) -> None:
        self.parts = [Part(name, part, channels) for name, part in sorted(leaves(flatten_space(space)))]
        self.spatial = [part for part in self.parts if part.kind in ("picture", "grid")]
        self.flat = [part for part in self.parts if part not in self.spatial]
        self.shapes = [part.shape for part in self.spatial]
        if self.flat:
            self.shapes.append((sum(part.shape[0] for part in self.flat),))

    def inputs(self, batch: Batch) -> list[Tensor]:
        inputs = [part.read(batch[part.name]) for part in self.spatial]
        if self.flat:
            inputs.append(torch.cat([part.read(batch[part.name]) for part in self.flat], 1))
        return inputs

    def allowed_actions(self, batch: Batch) -> Tensor:
        """The action mask [batch, choice], which has no columns if the environment gives none."""
        rows = len(batch[self.parts[0].name])
        return torch.as_tensor(np.array(batch.get(ACTION_MASK, np.zeros((rows, 0))), bool)).flatten(1)


def check_finite(batch: Batch, when: str, envs: Sequence[int] | None = None) -> None:
    """Name the environment that gave a NaN or an infinity before it can reach the weights."""
    for name, values in batch.items():
        if values.dtype.kind == "f":
            bad = ~(np.abs(values) < np.finfo(np.float32).max).reshape(len(values), -1).all(1)
            if bad.any():
                env = bad.argmax() if envs is None else envs[int(bad.argmax())]
                raise InputError(f"environment {env} gave a NaN or infinite {name!r} on {when}")


def check_spaces(env: VecEnv, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
    """An observation's bounds may differ from the agent's, since the encoder takes its scale from data."""
    given = flatten_space(env.observation_space)
    if _outline(given) != _outline(observation_space):
        raise InputError(f"the environment's observation space is {given}, but the agent's is {observation_space}")
    if env.action_space != action_space:
        raise InputError(f"the environment's action space is {env.action_space}, but the agent's is {action_space}")


def _outline(space: spaces.Space[Any]) -> dict[str, Any]:
    return {name: part.shape if isinstance(part, spaces.Box) else part for name, part in leaves(space)}


def check_mask_is_observed(env: VecEnv) -> None:
    """A vector environment that was put together elsewhere, and has just been reset, may hide its action mask."""
    has_mask = env.has_attr("action_masks") or ACTION_MASK in env.unwrapped.reset_infos[0]
    is_discrete = isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete)
    if has_mask and is_discrete and ACTION_MASK not in dict(leaves(env.observation_space)):
        raise InputError(
            "the environment has an action mask that the agent cannot see: pass its id, or wrap each copy in "
            "reconmem.make_env"
        )
