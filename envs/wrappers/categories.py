"""Find the parts of an observation that hold categories, although a wrapper or MiniGrid declares them as a Box."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from minigrid.minigrid_env import MiniGridEnv

from reconmem.envs.wrappers.adapters import WHOLE, leaves
from reconmem.envs.wrappers.minigrid import cell_codes

Categories = spaces.Discrete | spaces.MultiDiscrete


def categorical_parts(env: gym.Env[Any, Any]) -> dict[str, Categories]:
    """The true space of each such part, by name, followed up through the wrappers."""
    given: dict[str, Any] = {}
    beneath: dict[str, Any] = {}
    if isinstance(env, gym.Wrapper):
        # An environment under a wrapper need not declare a space.
        given = dict(leaves(getattr(env.env, "observation_space", None)))
        beneath = categorical_parts(env.env)

    def meant(name: str, part: Any) -> Any:
        if not isinstance(part, spaces.Box):
            return part
        for source, space in given.items():
            if space is part:  # passed on as it was, perhaps under another name
                return beneath.get(source)
        codes = beneath.get(name)
        if isinstance(env, wrappers.DtypeObservation):
            return codes
        if isinstance(env, wrappers.FrameStackObservation):
            return _rearranged(codes, lambda values: np.broadcast_to(values, part.shape))
        if isinstance(env, wrappers.FlattenObservation | wrappers.ReshapeObservation):
            is_kept = isinstance(given.get(WHOLE), spaces.Box)  # flattening makes a discrete space one-hot
            return _rearranged(codes, lambda values: values.reshape(part.shape)) if is_kept else None
        return cell_codes(env, part, list(beneath.values())) if isinstance(env.unwrapped, MiniGridEnv) else None

    found = {name: meant(name, part) for name, part in leaves(getattr(env, "observation_space", None))}
    return {name: part for name, part in found.items() if isinstance(part, Categories)}


def _rearranged(codes: Any, arrange: Callable[[Any], Any]) -> spaces.MultiDiscrete | None:
    if codes is None:
        return None
    counts = codes.n if isinstance(codes, spaces.Discrete) else codes.nvec
    return spaces.MultiDiscrete(arrange(counts), codes.dtype, start=arrange(codes.start))
