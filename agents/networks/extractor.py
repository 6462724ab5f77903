"""A user's network with no decoder, in place of the encoder. Reward trains it."""

import copy
import json
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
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
from reconmem.memory.encoders.blueprint import has_decoder
from reconmem.memory.encoders.encoder import Branch
from reconmem.memory.encoders.layers import TiedLayer
from reconmem.memory.encoders.statistics import RunningStandardiser

CLASS, KEYWORDS, ENCODER = "features_extractor_class", "features_extractor_kwargs", "encoder"
STATISTICS_SAMPLES = 256


@dataclass(frozen=True)
class Recipe:
    """The `policy_kwargs` that describe an extractor: Stable-Baselines3's two, or an `encoder` with no decoder."""

    kind: Callable[..., nn.Module]  # a class, or an encoder
    keywords: Mapping[str, Any] = field(default_factory=dict)
    is_encoder: bool = False

    @classmethod
    def taken_from(cls, policy_kwargs: dict[str, Any]) -> Recipe | None:
        kind, keywords = policy_kwargs.pop(CLASS, None), policy_kwargs.pop(KEYWORDS, None)
        if kind is None and not keywords:
            encoder = policy_kwargs.get(ENCODER)
            is_own = callable(encoder) and not (isinstance(encoder, nn.Module) and has_decoder(encoder))
            return cls(policy_kwargs.pop(ENCODER), is_encoder=True) if is_own else None
        if isinstance(kind, nn.Module) or not callable(kind):
            raise InputError(f"{CLASS} must be a class of torch module, not {kind!r}")
        return cls(kind, keywords or {})

    def build(self, space: spaces.Space[Any]) -> Extractor:
        if not self.is_encoder:
            return FeaturesExtractor(self, space)
        return ModuleEncoder(copy.deepcopy(self.kind) if isinstance(self.kind, nn.Module) else self.kind(), space)

    def describe(self) -> dict[str, Any]:
        """What a checkpoint can keep: a name, and the keywords unless they hold code."""
        is_data = json.loads(json.dumps(self.keywords, default=repr, skipkeys=True)) == self.keywords
        name = getattr(self.kind, "__name__", type(self.kind).__name__)
        return {"name": name, "keywords": self.keywords if is_data else None, "is_encoder": self.is_encoder}


def recalled_keywords(described: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `policy_kwargs` that a checkpoint adds to those `given` to `load`."""
    needed = (ENCODER,) if described["is_encoder"] else (CLASS, KEYWORDS)[: 1 + (described["keywords"] is None)]
    if missing := [name for name in needed if name not in given]:
        raise InputError(
            f"the agent sees through {described['name']}, which is code: "
            f"pass {' and '.join(missing)} to load() again, in policy_kwargs"
        )
    return {KEYWORDS: described["keywords"]}


class Extractor(TiedLayer):
    """Takes the observation's parts end to end, and standardises what the user's module makes of them."""

    sizes: list[int]  # of the parts

    def _measure(self, space: spaces.Space[Any]) -> None:
        batch = {name: np.stack([copy.deepcopy(part).sample()] * 2) for name, part in leaves(space)}
        with torch.no_grad():
            features = self._extract(self.join(batch).split(self.sizes, 1))
        if not (isinstance(features, Tensor) and features.dim() == 2 and len(features) == 2):
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise InputError(f"a features extractor must return [batch, feature], but for 2 observations gave {found}")
        self.shape = (features.shape[1],)
        self.standardiser = RunningStandardiser(*self.shape)

    @abstractmethod
    def join(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def _extract(self, parts: Sequence[Tensor]) -> Tensor: ...

    def forward(self, below: Tensor) -> tuple[Tensor, None]:
        return self.standardiser(self._extract(below.split(self.sizes, 1))), None

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        raise InputError("a features extractor has no decoder")


class FeaturesExtractor(Extractor):
    """Shows the module the whole observation, as Stable-Baselines3 would."""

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
        self._measure(observation_space)

    def join(self, batch: Batch) -> Tensor:
        parts = [np.asarray(batch[name]).reshape(-1, size) for name, size in zip(self.spaces, self.sizes, strict=True)]
        return torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32))

    def _extract(self, parts: Sequence[Tensor]) -> Tensor:
        named = {}
        for (name, shape), values in zip(self.raw_shapes.items(), parts, strict=True):
            values = values.reshape(-1, *shape)
            named[name] = preprocess_obs(values.movedim(3, 1) if name in self.turned else values, self.spaces[name])
        return self.module(self._whole(named, dict))

    @staticmethod
    def _whole(parts: dict[str, Any], join: Callable[[Any], Any]) -> Any:
        return parts[WHOLE] if parts.keys() == {WHOLE} else join(parts)


class ModuleEncoder(Extractor):
    """Shows the module each picture or grid, channels first and with bytes from 0 to 1, or else the vector."""

    def __init__(self, module: nn.Module, observation_space: spaces.Space[Any]) -> None:
        super().__init__()
        self.module, self.reader = module.eval(), ObservationReader(observation_space, "auto")
        self.sizes = [math.prod(shape) for shape in self.reader.shapes]
        self.whites = [
            255 if part.kind == "picture" and part.space.dtype == np.uint8 else 1 for part in self.reader.spatial
        ] or [1]
        self._measure(observation_space)

    def join(self, batch: Batch) -> Tensor:
        return torch.cat([part.flatten(1).float() for part in self.reader.inputs(batch)], 1)

    def _extract(self, parts: Sequence[Tensor]) -> Tensor:
        shown = zip(parts, self.reader.shapes, self.whites, strict=False)
        features = [self.module(part.unflatten(1, shape) / white).flatten(1) for part, shape, white in shown]
        return torch.cat([*features, *parts[len(features) :]], 1)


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
        self.extractor, self.shapes = extractor, [(sum(extractor.sizes),)]
        self.spatial, self.sentences, self.flat = [], [], []

    def inputs(self, batch: Batch) -> list[Tensor]:
        return [self.extractor.join(batch)]


def _as_declared(space: Any) -> Any:
    """A grid of codes, such as MiniGrid's, is a Box to Stable-Baselines3."""
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) > 1:
        return spaces.Box(0, 255, space.shape, np.uint8)
    return space


def _has_channels_last(space: Any) -> bool:
    return is_image_space(space) and not is_image_space_channels_first(space)
