"""Action masks: where an environment keeps one, and what one must look like."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reconmem.errors import InputError

ACTION_MASK = "action_mask"
MASK_METHOD = "action_masks"
MASKABLE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def mask_names(names: Iterable[str]) -> list[str]:
    """The parts of an observation that make up its mask, which may be nested, or a Tuple of one for each choice."""
    found = [name for name in names if ACTION_MASK in name.split("/")]
    outermost = [name for name in found if name.split("/")[0] == ACTION_MASK]
    return sorted(
        outermost or found, key=lambda name: [key.zfill(9) if key.isdigit() else key for key in name.split("/")]
    )


def mask_size(action_space: spaces.Space[Any]) -> int:
    """An entry for each value of each choice, so two for each bit of a MultiBinary."""
    if not isinstance(action_space, MASKABLE):
        raise InputError(f"an action mask cannot apply to {action_space}: use Discrete, MultiDiscrete or MultiBinary")
    if isinstance(action_space, spaces.MultiBinary):
        return 2 * math.prod(action_space.shape)
    return int(spaces.flatdim(action_space))


def check_mask_size(size: int, action_space: spaces.Space[Any]) -> None:
    if size != (needed := mask_size(action_space)):
        each = "each bit's 0, then its 1" if isinstance(action_space, spaces.MultiBinary) else "each value"
        raise InputError(f"{ACTION_MASK} has {size} entries, but {action_space} needs {needed}: one for {each}")


def as_allowed(mask: NDArray[Any]) -> NDArray[np.bool_]:
    """Negative entries come from logit masks and from normalisation, and both would be misread."""
    if mask.dtype.kind not in "bu" and (mask.dtype.kind not in "if" or not mask.min() >= 0):
        raise InputError(f"{ACTION_MASK} must be 1 where allowed and 0 elsewhere, and not be normalised")
    return mask.astype(bool)


def mask_reader(env: gym.Env[Any, Any]) -> Callable[[dict[str, Any]], NDArray[np.int8]] | None:
    """A function from a step's info to its flat mask, if `env` has an `action_masks` or a mask in its infos."""
    action_space, has_method = env.action_space, env.has_wrapper_attr(MASK_METHOD)
    if not has_method and not (isinstance(action_space, MASKABLE) and ACTION_MASK in env.reset()[1]):
        return None
    everything = np.ones(mask_size(action_space), bool)

    def read(info: dict[str, Any]) -> NDArray[np.int8]:
        given = env.get_wrapper_attr(MASK_METHOD) if has_method else info.get(ACTION_MASK)
        given = given() if callable(given) else given
        mask = everything if given is None else _ravel(given)
        if mask.size != everything.size:
            check_mask_size(mask.size, action_space)
        return as_allowed(mask).view(np.int8)

    return read


def _ravel(mask: Any) -> NDArray[Any]:
    """The masks of a MultiDiscrete's choices may differ in length."""
    if isinstance(mask, list | tuple) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_ravel(part) for part in mask])
    return np.asarray(mask).ravel()
