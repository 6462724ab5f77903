"""The peer: sb3-contrib's RecurrentPPO, at its defaults or tuned."""

import inspect
import math
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib import resources
from typing import Any, cast

import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_wrapper
from torch import Tensor, nn

from reconmem.agents.networks.observations import ObservationReader
from reconmem.agents.settings.training import MAX_ENVS
from reconmem.envs.factory import make_vec_env, training_env
from reconmem.envs.wrappers.adapters import leaves
from reconmem.errors import InputError, check_range, unknown
from reconmem.memory.encoders.strided import SMALLEST_SIDE
from reconmem.scripts.benchmark.inputs import Inputs, Transitions
from reconmem.scripts.runs.config import RunConfig, from_toml
from reconmem.scripts.runs.environments import maker

TUNINGS = resources.files("reconmem.scripts.benchmark") / "peer.toml"
FIXED = {"policy", "env", "seed", "device"}
PICTURE_FEATURES = 128
LARGEST_MAP_SIDE = 7


class SmallConvolutions(BaseFeaturesExtractor):
    """For `Inputs`. Stable-Baselines3's own convolutions need pictures of 36 pixels or more."""

    def __init__(self, space: spaces.Dict) -> None:
        shapes = [part.shape or () for part in space.values()]
        super().__init__(space, sum(PICTURE_FEATURES if len(shape) > 1 else shape[0] for shape in shapes))
        self.branches = nn.ModuleList(_convolutions(*shape) if len(shape) > 1 else nn.Identity() for shape in shapes)

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return torch.cat([branch(observations[str(index)]) for index, branch in enumerate(self.branches)], 1)


def checked_tuning(values: Mapping[str, Any]) -> dict[str, Any]:
    """From the values in a TOML file."""
    kinds = {"n_envs": int} | {
        name: each.annotation for name, each in inspect.signature(RecurrentPPO).parameters.items()
    }
    known, tuning = kinds.keys() - FIXED, {name: from_toml(value, kinds.get(name)) for name, value in values.items()}
    for name in tuning:
        if name not in known:
            raise unknown("setting of RecurrentPPO", name, known)
    check_range("n_envs", tuning.get("n_envs", 1), 1, MAX_ENVS, whole=True)
    check_range("batch_size", tuning.get("batch_size", 2), 2, whole=True)  # one advantage has no deviation
    if not isinstance(tuning.get("policy_kwargs", {}), Mapping):
        raise InputError(f"policy_kwargs must be a table, not {tuning['policy_kwargs']!r}")
    return tuning


def default_tuning(observation_space: spaces.Space[Any]) -> dict[str, Any]:
    has_pictures = ObservationReader(observation_space, "auto").spatial
    return tomllib.loads(TUNINGS.read_text("utf-8"))["pictures" if has_pictures else "vectors"]


def shown(env: VecEnv, model: BaseAlgorithm) -> VecEnv:
    """`env` as `model` saw its own, for scoring."""
    own = unwrap_vec_wrapper(cast(VecEnv, model.env), Inputs)
    return own.for_scoring(env) if isinstance(own, Inputs) else env


@contextmanager
def opened_model(config: RunConfig, tuning: Mapping[str, Any]) -> Iterator[RecurrentPPO]:
    """With a `tuning`, it gets all that our agents get. Without, only categories change, on which it would fail."""
    source = maker(config.env, config.wrappers)
    if tuning:
        env = training_env(source, tuning["n_envs"], config.env_kwargs, config.easier, config.env_processes)
    else:
        env = make_vec_env(source, 1, config.env_kwargs)
    with closing(env):
        has_codes = any(isinstance(part, spaces.MultiDiscrete) for _, part in leaves(env.observation_space))
        yield _create(config, Transitions(env) if tuning else Inputs(env) if has_codes else env, tuning)


def _create(config: RunConfig, env: VecEnv, tuning: Mapping[str, Any]) -> RecurrentPPO:
    keywords = {name: value for name, value in tuning.items() if name != "n_envs"}
    if tuning:
        env = VecNormalize(env, norm_obs=False, gamma=keywords["gamma"])
    has_parts = isinstance(env.observation_space, spaces.Dict)
    if tuning and has_parts:
        keywords["policy_kwargs"] = {**keywords["policy_kwargs"], "features_extractor_class": SmallConvolutions}
    policy = "MultiInputLstmPolicy" if has_parts else "MlpLstmPolicy"
    try:
        return RecurrentPPO(policy, env, seed=config.seed, device=config.device, **keywords)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"RecurrentPPO refuses {config.env} or its settings: {error}") from error


def _convolutions(channels: int, *size: int) -> nn.Sequential:
    """At least two, with strides until the map is small."""
    layers: list[nn.Module] = []
    while len(layers) < 4 or max(size) > LARGEST_MAP_SIDE:
        stride = 4 if max(size) >= SMALLEST_SIDE else 2 if max(size) > LARGEST_MAP_SIDE else 1
        outputs = 32 if layers else 16
        layers += [nn.Conv2d(channels, outputs, 5 if stride == 4 else 3, stride, 2 if stride == 4 else 1), nn.ReLU()]
        channels, size = outputs, tuple(math.ceil(side / stride) for side in size)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * math.prod(size), PICTURE_FEATURES), nn.ReLU())
