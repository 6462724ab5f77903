"""A features extractor of Stable-Baselines3's kind, in place of the encoder. It has no decoder; reward trains it."""

import copy
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first, preprocess_obs
from stable_baselines3.common.vec_env import VecTransposeImage
from torch import Tensor, nn

from reconmem.agents.networks.observations import Batch, ObservationReader
from reconmem.envs.wrappers.adapters import WHOLE, leaves
from reconmem.envs.wrappers.masks import ACTION_MASK
from reconmem.errors import InputError
from reconmem.memory.encoders.encoder import Branch
from reconmem.memory.encoders.layers import TiedLayer
from reconmem.memory.encoders.statistics import RunningStandardiser

CLASS, KEYWORDS = "features_extractor_class", "features_extractor_kwargs"
STATISTICS_SAMPLES = 256


@dataclass(frozen=True)
class Recipe:
    """The two `policy_kwargs` that describe an extractor."""

    kind: Callable[..., nn.Module]
    keywords: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def taken_from(cls, policy_kwargs: dict[str, Any]) -> "Recipe | None":
        kind, keywords = policy_kwargs.pop(CLASS, None), policy_kwargs.pop(KEYWORDS, None)
        if kind is None and not keywords:
            return None
        if isinstance(kind, nn.Module) or not callable(kind):
            raise InputError(f"{CLASS} must be a class of torch module, not {kind!r}")
        return cls(kind, keywords or {})

    def describe(self) -> dict[str, Any]:
        """What a checkpoint can keep: a name, and the keywords unless they hold code."""
        is_data = json.loads(json.dumps(self.keywords, default=repr, skipkeys=True)) == self.keywords
        return {"name": getattr(self.kind, "__name__", "class"), "keywords": self.keywords if is_data else None}


def recalled_keywords(described: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `policy_kwargs` that a checkpoint adds to those `given` to `load`."""
    missing = [name for name in (CLASS, KEYWORDS)[: 1 + (described["keywords"] is None)] if name not in given]
    if missing:
        raise InputError(
            f"the agent has the features extractor {described['name']}, which is code: "
            f"pass {' and '.join(missing)} to load() again, in policy_kwargs"
        )
    return {KEYWORDS: described["keywords"]}


class Extractor(TiedLayer):
    """Takes the observation's parts end to end, and shows them to the user's module as Stable-Baselines3 would."""

    def __init__(self, recipe: Recipe, observation_space: spaces.Space[Any]) -> None:
        super().__init__()
        parts = {name: _as_declared(part) for name, part in leaves(observation_space)}
        if parts.keys() == {WHOLE, ACTION_MASK}:
            del parts[ACTION_MASK]
        self.raw_shapes = {name: tuple(part.shape or ()) for name, part in parts.items()}
        self.turned = {name for name, part in parts.items() if _has_channels_last(part)}
        self.spaces = parts | {name: VecTransposeImage.transpose_space(parts[name]) for name in self.turned}
        self.sizes = [math.prod(shape) for shape in self.raw_shapes.values()]
        self.module = recipe.kind(self._whole(self.spaces, spaces.Dict), **recipe.keywords).eval()
        with torch.no_grad():
            features = self._extract(self.join({name: np.stack([part.sample()] * 2) for name, part in parts.items()}))
        if not (isinstance(features, Tensor) and features.dim() == 2 and len(features) == 2):
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise InputError(f"a features extractor must return [batch, feature], but for 2 observations gave {found}")
        self.shape = (features.shape[1],)
        self.standardiser = RunningStandardiser(*self.shape)

    def join(self, batch: Batch) -> Tensor:
        parts = [np.asarray(batch[name]).reshape(-1, size) for name, size in zip(self.spaces, self.sizes, strict=True)]
        return torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32))

    def forward(self, below: Tensor) -> tuple[Tensor, None]:
        return self.standardiser(self._extract(below)), None

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        raise InputError("a features extractor has no decoder")

    def _extract(self, joined: Tensor) -> Tensor:
        parts = {}
        for (name, shape), values in zip(self.raw_shapes.items(), joined.split(self.sizes, 1), strict=True):
            values = values.reshape(-1, *shape)
            parts[name] = preprocess_obs(values.movedim(3, 1) if name in self.turned else values, self.spaces[name])
        return self.module(self._whole(parts, dict))

    @staticmethod
    def _whole(parts: dict[str, Any], join: Callable[[Any], Any]) -> Any:
        return parts[WHOLE] if parts.keys() == {WHOLE} else join(parts)


class ExtractorBranch(Branch):
    is_raw, learns = True, False

    def __init__(self, extractor: Extractor) -> None:
        super().__init__((sum(extractor.sizes),), [extractor])
        self.centre = self.spread = torch.zeros(0)

    def fit_input(self, samples: Tensor) -> None:
        """Give the features their first scale."""
        with torch.enable_grad():  # which makes the standardiser take note
            self(samples[:: math.ceil(len(samples) / STATISTICS_SAMPLES)].to(self.centre.device))
        self.get_submodule("layer.0.standardiser").update()  # type: ignore[operator]

    def normalise(self, raw: Tensor) -> Tensor:
        return raw


class ExtractorReader(ObservationReader):
    def __init__(self, space: spaces.Space[Any], extractor: Extractor) -> None:
        super().__init__(space, "auto")
        self.extractor, self.spatial, self.flat, self.shapes = extractor, [], [], [(sum(extractor.sizes),)]

    def inputs(self, batch: Batch) -> list[Tensor]:
        return [self.extractor.join(batch)]


def _as_declared(space: Any) -> Any:
    """A grid of codes, such as MiniGrid's, is a Box to Stable-Baselines3. The space is a copy, to be sampled."""
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) > 1:
        return spaces.Box(0, 255, space.shape, np.uint8)
    return copy.deepcopy(space)


def _has_channels_last(space: Any) -> bool:
    return is_image_space(space) and not is_image_space_channels_first(space)
