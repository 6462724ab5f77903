"""The peer: sb3-contrib's RecurrentPPO, at its defaults or tuned."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, nn

from reconmem.agents.networks.observations import ObservationReader
from reconmem.agents.settings.training import MAX_ENVS
from reconmem.envs.factory import make_vec_env, training_env
from reconmem.envs.wrappers.adapters import flatten_observation, leaves
from reconmem.errors import InputError, check_range, unknown
from reconmem.scripts.runs.config import RunConfig, from_toml
from reconmem.scripts.runs.environments import maker

FIXED = {"policy", "env", "seed", "device"}
PICTURE_FEATURES = 128
LARGEST_MAP_SIDE = 7


class Inputs(VecEnvWrapper):
    """Observations as our own encoder gets them: one-hot categories, and pictures channels first with a peak of 1."""

    def __init__(self, env: VecEnv) -> None:
        self.reader = reader = ObservationReader(env.observation_space, "auto")
        self.peaks = [_peak(part.space) for part in reader.spatial] + [1.0] * bool(reader.flat)
        boxes = {str(index): spaces.Box(-np.inf, np.inf, shape) for index, shape in enumerate(reader.shapes)}
        super().__init__(env, spaces.Dict(list(boxes.items())) if reader.spatial else boxes["0"])

    def reset(self) -> Any:
        return self._read(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for row in dones.nonzero()[0]:
            infos[row]["terminal_observation"] = self._read(infos[row]["terminal_observation"], single=True)
        return self._read(observations), rewards, dones, infos

    def _read(self, observation: Any, single: bool = False) -> Any:
        batch = {name: np.array([part]) if single else part for name, part in flatten_observation(observation).items()}
        inputs = [part.numpy() / peak for part, peak in zip(self.reader.inputs(batch), self.peaks, strict=True)]
        parts = {str(index): part[0] if single else part for index, part in enumerate(inputs)}
        return parts if self.reader.spatial else parts["0"]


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


def shown(env: VecEnv, is_tuned: bool) -> VecEnv:
    """The untuned peer gets an environment as it is, but for MultiDiscrete parts, on which RecurrentPPO fails."""
    has_codes = any(isinstance(part, spaces.MultiDiscrete) for _, part in leaves(env.observation_space))
    return Inputs(env) if is_tuned or has_codes else env


@contextmanager
def opened_model(config: RunConfig, tuning: Mapping[str, Any]) -> Iterator[RecurrentPPO]:
    """With a `tuning`, it also gets normalised rewards, and the same staggered and easier episodes as our agents."""
    source = maker(config.env, config.wrappers)
    if tuning:
        env = training_env(source, tuning["n_envs"], config.env_kwargs, config.easier, config.env_processes)
    else:
        env = make_vec_env(source, 1, config.env_kwargs)
    with closing(env):
        yield _create(config, shown(env, bool(tuning)), tuning)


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


def _peak(space: spaces.Space[Any]) -> float:
    peak = float(space.high.max()) if isinstance(space, spaces.Box) else 1
    return peak if 0 < peak < math.inf else 1


def _convolutions(channels: int, *size: int) -> nn.Sequential:
    """At least two, with strides until the map is small."""
    layers: list[nn.Module] = []
    while len(layers) < 4 or max(size) > LARGEST_MAP_SIDE:
        stride, outputs = 2 if max(size) > LARGEST_MAP_SIDE else 1, 32 if layers else 16
        layers += [nn.Conv2d(channels, outputs, 3, stride, padding=1), nn.ReLU()]
        channels, size = outputs, tuple(math.ceil(side / stride) for side in size)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * math.prod(size), PICTURE_FEATURES), nn.ReLU())
