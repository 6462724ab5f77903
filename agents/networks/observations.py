"""From an observation space to the encoder's inputs: each picture, grid and text, then a vector of the rest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.compiler import is_exporting

from reconmem.agents.networks.actions import categories
from reconmem.agents.networks.layouts import as_planes, layout_of
from reconmem.agents.settings.network import Channels
from reconmem.envs.wrappers.adapters import flatten_space, leaves
from reconmem.envs.wrappers.masks import ACTION_MASK, as_allowed, check_mask_size, mask_names
from reconmem.envs.wrappers.text import WORDS, in_one_form
from reconmem.errors import InputError

MAX_INPUT_SIZE = 2**22
Batch = Mapping[str, NDArray[Any]]  # a batch of observations, by part


class Part:
    """One array of an observation, and how it is turned into an input of `shape`."""

    kind: Literal["picture", "grid", "words", "vector", "categories"]
    shape: tuple[int, ...]

    def __init__(self, name: str, space: spaces.Space[Any], channels: Channels, by_shape: bool = False) -> None:
        self.name, self.space = name, space
        self.raw_shape = raw = tuple(space.shape or ())
        self._check_size(raw)
        layout = layout_of(space, channels, by_shape)
        self.channels_first = layout == "first"
        planes = as_planes(np.broadcast_to(0, (1, *raw)), self.channels_first).shape[1:] if layout else ()
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.counts, starts = categories(space)
            if layout:  # a plane for each category of each of a cell's codes
                self.counts = as_planes(self.counts[None], self.channels_first).max((0, 2, 3))
            self.counts = self.counts.ravel()
            self.starts, self.limits = torch.from_numpy(starts), torch.from_numpy(self.counts)
            self.offsets = self.limits.cumsum(0) - self.limits
            self.kind, self.shape = "grid" if layout else "categories", (int(self.counts.sum()), *planes[1:])
        elif name.endswith(WORDS):
            self.kind, self.shape = "words", raw
        elif layout:
            self.kind, self.shape = "picture", planes
        else:
            self.kind, self.shape = "vector", (math.prod(raw),)
        self._check_size(self.shape)

    def _check_size(self, shape: tuple[int, ...]) -> None:
        if not 0 < math.prod(shape) <= MAX_INPUT_SIZE:
            raise InputError(f"{self.name!r} makes {math.prod(shape):,} inputs; it must make 1 to {MAX_INPUT_SIZE:,}")

    def read(self, values: NDArray[Any] | Tensor) -> Tensor:
        """[batch, *raw_shape] → [batch, *shape]"""
        if self.kind in ("grid", "categories"):
            return self._one_hot(_tensor(values, "int64"))
        is_bytes = self.kind == "picture" and values.dtype in (np.uint8, torch.uint8)  # smaller, until it is encoded
        tensor = _tensor(values, "uint8" if is_bytes else "float32")
        return self._planes(tensor) if self.kind == "picture" else tensor.reshape(-1, *self.shape)

    def _planes(self, values: Tensor) -> Tensor:
        return (values if self.channels_first else values.movedim(-1, -3)).reshape(len(values), -1, *self.shape[1:])

    def _one_hot(self, values: Tensor) -> Tensor:
        codes = values - self.starts
        codes = self._planes(codes).movedim(1, -1) if self.kind == "grid" else codes.reshape(len(codes), -1)
        if not is_exporting() and ((codes < 0) | (codes >= self.limits)).any():
            raise InputError(f"a value of {self.name!r} is outside its {type(self.space).__name__} space")
        return torch.zeros(*codes.shape[:-1], self.shape[0]).scatter_(-1, codes + self.offsets, 1).movedim(-1, 1)


def _tensor(values: NDArray[Any] | Tensor, dtype: str) -> Tensor:
    return values.to(getattr(torch, dtype)) if isinstance(values, Tensor) else torch.from_numpy(np.array(values, dtype))


class ObservationReader:
    def __init__(self, space: spaces.Space[Any], channels: Channels, by_shape: bool = False) -> None:
        self.space = space
        self.parts = [Part(name, part, channels, by_shape) for name, part in sorted(leaves(flatten_space(space)))]
        self.masks = mask_names(part.name for part in self.parts)
        self.spatial = [part for part in self.parts if part.kind in ("picture", "grid")]
        self.sentences = [part for part in self.parts if part.kind == "words"]
        self.flat = [part for part in self.parts if part.kind in ("vector", "categories")]
        self.shapes = [part.shape for part in (*self.spatial, *self.sentences)]
        if self.flat:
            self.shapes.append((sum(part.shape[0] for part in self.flat),))

    def inputs(self, batch: Batch) -> list[Tensor]:
        inputs = [part.read(batch[part.name]) for part in (*self.spatial, *self.sentences)]
        if self.flat:
            inputs.append(torch.cat([part.read(batch[part.name]) for part in self.flat], 1))
        return inputs

    def allowed_actions(self, batch: Batch) -> Tensor:
        """The action mask [batch, choice], which has no columns if the environment gives none."""
        rows, names = len(batch[self.parts[0].name]), self.masks or batch.keys() & {ACTION_MASK}
        masks = [
            cast(Tensor, batch[name]) != 0 if is_exporting() else _tensor(as_allowed(np.asarray(batch[name])), "bool")
            for name in names
        ]
        return (
            torch.cat([mask.reshape(rows, -1) for mask in masks], 1)
            if masks
            else torch.zeros(rows, 0, dtype=torch.bool)
        )

    def check_mask(self, action_space: spaces.Space[Any]) -> None:
        if self.masks:
            sizes = (math.prod(part.raw_shape) for part in self.parts if part.name in self.masks)
            check_mask_size(sum(sizes), action_space)


def joined(batches: Sequence[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def check_finite(batch: Batch, when: str, envs: Sequence[int] | None = None) -> None:
    """Name the environment that gave a NaN or an infinity before it can reach the weights."""
    for name, values in batch.items():
        if values.dtype.kind == "f":
            bad = ~(np.abs(values) < np.finfo(np.float32).max).reshape(len(values), -1).all(1)
            if bad.any():
                env = bad.argmax() if envs is None else envs[int(bad.argmax())]
                raise InputError(f"environment {env} gave a NaN or infinite {name!r} on {when}")


def check_spaces(env: VecEnv, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
    """An agent reads each part by its own space, so where that is a Box, any numbers of the same shape will do.

    A mask that the agent was not trained with is obeyed, though not seen.
    """
    given = flatten_space(env.observation_space)
    parts, known = dict(leaves(given)), dict(leaves(observation_space))
    if parts.keys() != known.keys():
        parts = dict(leaves(in_one_form(given, by_word=any(name.endswith(WORDS) for name in known))))
    added_mask = None if mask_names(known) else parts.pop(ACTION_MASK, None)
    if parts.keys() != known.keys() or not all(_fits(parts[name], part) for name, part in known.items()):
        raise InputError(f"the environment's observation space is {given}, but the agent's is {observation_space}")
    if env.action_space != action_space:
        raise InputError(f"the environment's action space is {env.action_space}, but the agent's is {action_space}")
    if added_mask is not None:
        check_mask_size(math.prod(added_mask.shape), action_space)


def _fits(given: spaces.Space[Any], known: spaces.Space[Any]) -> bool:
    return given.shape == known.shape if isinstance(known, spaces.Box) else given == known
