"""Bring any environment's observations to a form that Stable-Baselines3's vector environments can stack."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.mission import MissionSpace
from minigrid.minigrid_env import MiniGridEnv
from numpy.typing import NDArray

from reconmem.errors import InputError

ACTION_MASK = "action_mask"
WHOLE = "observation"  # the key of an observation that has no parts
TEXT_FEATURES = 128
TEXT_SPACES = (spaces.Text, MissionSpace)
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def adapt(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Wrap `env` as far as it needs. Adapting twice changes nothing."""
    wrapper = env
    while isinstance(wrapper, gym.Wrapper):
        if isinstance(wrapper, FlatObservation):
            return env
        wrapper = wrapper.env
    if isinstance(env.unwrapped, MiniGridEnv):
        env = MiniGridConventions(env)
    return FlatObservation(env)


def leaves(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The parts of a space or an observation, named by their path: `"sensors/0"`."""
    if isinstance(tree, Mapping):
        for key, part in tree.items():
            yield from leaves(part, (*path, str(key)))
    elif isinstance(tree, (tuple, spaces.Tuple)):
        for index, part in enumerate(tree):
            yield from leaves(part, (*path, str(index)))
    else:
        yield "/".join(path) or WHOLE, tree


def flatten_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """An array space as it is; anything else as a one-level Dict of array spaces."""
    if isinstance(space, ARRAY_SPACES):
        return space
    parts: dict[str, spaces.Space[Any]] = {}
    for name, part in leaves(space):
        if isinstance(part, TEXT_SPACES):
            part = spaces.Box(-1, 1, (TEXT_FEATURES,), np.float32)
        if not isinstance(part, ARRAY_SPACES):
            raise InputError(
                f"cannot encode {name!r}, a {type(part).__name__} space: use Box, Discrete, MultiDiscrete, "
                "MultiBinary or Text, in any nesting of Dict and Tuple"
            )
        if name in parts:
            raise InputError(f"two parts of the observation are both at {name!r}: rename one")
        parts[name] = part
    if not parts:
        raise InputError("the observation space is empty")
    return spaces.Dict(parts)


def flatten_observation(observation: Any) -> dict[str, Any]:
    """Name the parts as `flatten_space` does, with text encoded. A flat observation comes back as it is."""
    return {name: encode_text(part) if isinstance(part, str) else part for name, part in leaves(observation)}


@functools.lru_cache(maxsize=4096)
def encode_text(text: str) -> NDArray[np.float32]:
    """The mean of a fixed ±1 code for each word, and for each word at its position. It needs no vocabulary."""
    words = text.split()
    features = [*words, *(f"{position} {word}" for position, word in enumerate(words))]
    digests = b"".join(hashlib.shake_128(feature.encode()).digest(TEXT_FEATURES // 8) for feature in features)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, TEXT_FEATURES)
    code = ((2.0 * bits - 1).sum(0) / max(len(features), 1)).astype(np.float32)
    code.flags.writeable = False
    return code


class FlatObservation(gym.Wrapper[Any, Any, Any, Any]):
    """Flatten nested observations, encode text, and move an action mask into the observation.

    The mask comes from `info["action_mask"]` or an `action_masks()` method; `predict` can see neither.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = flatten_space(env.observation_space)
        self._flatten = self.observation_space is not env.observation_space
        self._is_flat = self.observation_space == env.observation_space  # so a step need not walk its parts
        self._mask: Callable[[dict[str, Any]], Any] | None = None
        parts = dict(leaves(self.observation_space))
        if ACTION_MASK in parts or not isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete):
            return
        size = spaces.flatdim(env.action_space)
        if env.has_wrapper_attr("action_masks"):
            self._mask = lambda info: env.get_wrapper_attr("action_masks")()
        elif ACTION_MASK in env.reset()[1]:
            self._mask = lambda info: info.get(ACTION_MASK, np.ones(size))
        if self._mask:
            self.observation_space = spaces.Dict({**parts, ACTION_MASK: spaces.MultiBinary(size)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, info), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(observation, info), reward, terminated, truncated, info

    def _observe(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._flatten:
            observation = dict(observation) if self._is_flat else flatten_observation(observation)
        if self._mask is None:
            return observation
        mask = np.hstack(self._mask(info)).astype(bool).astype(np.int8)
        return {**(observation if self._flatten else {WHOLE: observation}), ACTION_MASK: mask}


class MiniGridConventions(gym.Wrapper[Any, Any, Any, Any]):
    """Declare MiniGrid's cell codes as the categories that they are, and report success."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        space = env.observation_space
        base: Any = env.unwrapped
        view = space.get("image") if isinstance(space, spaces.Dict) else space
        sizes = ((base.agent_view_size,) * 2, (base.width, base.height))
        if not isinstance(view, spaces.Box) or view.shape not in [(*size, 3) for size in sizes]:
            return  # a wrapper has turned the cells into something else, such as pixels
        cells = spaces.MultiDiscrete(np.full(view.shape, (len(OBJECT_TO_IDX), len(COLOR_TO_IDX), 4)), np.uint8)
        self.observation_space = spaces.Dict({**space, "image": cells}) if isinstance(space, spaces.Dict) else cells

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = {"is_success": terminated and float(reward) > 0, **info}
        return observation, reward, terminated, truncated, info
