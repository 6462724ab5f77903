"""Bring any environment's observations to a form that Stable-Baselines3's vector environments can stack."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.core.mission import MissionSpace

from reconmem.envs.wrappers.masks import ACTION_MASK, mask_names, mask_reader, mask_size
from reconmem.envs.wrappers.text import TEXT_FEATURES, WORDS, encode_text, encode_words, words_space
from reconmem.errors import InputError

WHOLE = "observation"  # the key of an observation that has no parts
TEXT_SPACES = (spaces.Text, MissionSpace)
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    """The parts of a space or an observation, named by their path: `"sensors/0"`."""
    return ((_name(path), part) for path, part in _walk(tree))


def _walk(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(tree, Mapping | tuple | spaces.Tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _walk(part, (*path, key))
    else:
        yield path, tree


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path)) or WHOLE


def flatten_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """An array space as it is; anything else as a one-level Dict of array spaces."""
    if isinstance(space, ARRAY_SPACES):
        return space
    parts: dict[str, spaces.Space[Any]] = {}
    words = [(name + WORDS, words_space(part)) for name, part in leaves(space) if isinstance(part, spaces.Text)]
    for name, part in (*leaves(space), *words):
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


def flatten_observation(observation: Any, space: spaces.Space[Any] | None = None) -> dict[str, Any]:
    """Name the parts as `flatten_space` does. A flat observation comes back as it is.

    A text, or a list of them, gives its code, and its words if the flat `space` has a part for them.
    """
    parts = dict(leaves(observation))
    for name in [
        name for name, part in parts.items() if isinstance(part, str | list) and np.array(part).dtype.kind == "U"
    ]:
        texts = np.array(parts[name], object)
        parts[name] = np.vectorize(encode_text, signature="()->(code)")(texts)
        if (words := dict(leaves(space)).get(name + WORDS)) is not None:
            encode = functools.partial(encode_words, places=words.shape[0])
            parts[name + WORDS] = np.vectorize(encode, signature="()->(place,byte)")(texts)
    return parts


class FlatObservation(gym.Wrapper[Any, Any, Any, Any]):
    """Flatten nested observations, encode text, and move an action mask into the observation.

    The mask comes from `info["action_mask"]` or an `action_masks()` method; `predict` can see neither. The parts
    that are named in `categories` are declared as those spaces.
    """

    def __init__(self, env: gym.Env[Any, Any], categories: Mapping[str, spaces.Space[Any]]) -> None:
        super().__init__(env)
        flat = flatten_space(env.observation_space)
        parts = {**dict(leaves(flat)), **categories}
        self._routes: list[tuple[str, tuple[Any, ...], Callable[[Any], Any] | None]] = []  # name, path, conversion
        for path, part in _walk(env.observation_space):
            name = _name(path)
            convert: Callable[[Any], Any] | None = None
            if isinstance(part, TEXT_SPACES):
                convert = encode_text
            elif parts[name] is not part:
                convert = functools.partial(np.asarray, dtype=parts[name].dtype)
            self._routes.append((name, path, convert))
            if isinstance(part, spaces.Text):
                places = words_space(part).shape[0]
                self._routes.append((name + WORDS, path, functools.partial(encode_words, places=places)))

        self._mask = None if mask_names(parts) else mask_reader(env)
        if self._mask:
            parts[ACTION_MASK] = spaces.MultiBinary(mask_size(env.action_space))
        self._is_masked = bool(mask_names(parts))
        self._has_parts = isinstance(flat, spaces.Dict) or self._is_masked
        self.observation_space = spaces.Dict(parts) if self._has_parts else parts[WHOLE]
        self._is_changed = self.observation_space is not env.observation_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, info), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        if not self._is_changed and ACTION_MASK not in outcome[4]:
            return outcome
        observation, reward, terminated, truncated, info = outcome
        return self._observe(observation, info), reward, terminated, truncated, info

    def _observe(self, observation: Any, info: dict[str, Any]) -> Any:
        parts = {}
        for name, path, convert in self._routes:
            part = observation
            for key in path:
                part = part[key]
            parts[name] = part if convert is None else convert(part)
        if self._mask:
            parts[ACTION_MASK] = self._mask(info)
        elif ACTION_MASK in info and not self._is_masked:
            mask_size(self.action_space)  # refuses a space that no mask fits
            raise InputError(
                f'info["{ACTION_MASK}"] must be given from the first reset onwards, or it cannot be obeyed'
            )
        return parts if self._has_parts else parts[WHOLE]
