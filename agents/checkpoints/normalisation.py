"""`VecNormalize` as data. An agent trained behind one is useless without its statistics."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from torch import Tensor

SETTINGS = ("norm_obs", "norm_reward", "norm_obs_keys", "clip_obs", "clip_reward", "gamma", "epsilon")
MOMENTS = ("mean", "var", "count")


def describe(normaliser: VecNormalize) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors = {
        f"{name}/{moment}": torch.tensor(np.array(getattr(statistics, moment), np.float64))
        for name, statistics in _statistics(normaliser).items()
        for moment in MOMENTS
    }
    return {name: getattr(normaliser, name) for name in SETTINGS}, tensors


def build(settings: dict[str, Any], tensors: dict[str, Tensor], observation_space: spaces.Space[Any]) -> VecNormalize:
    """A normaliser with no environment, as unpickling leaves one. Its `normalize_obs` works."""
    keys = settings["norm_obs_keys"]
    normaliser = VecNormalize.__new__(VecNormalize)
    normaliser.__setstate__(
        {name: settings[name] for name in SETTINGS}
        | {"observation_space": observation_space, "training": True, "ret_rms": RunningMeanStd()}
        | {"obs_rms": {key: RunningMeanStd() for key in keys} if keys else RunningMeanStd()}
    )
    for name, statistics in _statistics(normaliser).items():
        for moment in MOMENTS:
            setattr(statistics, moment, tensors[f"{name}/{moment}"].numpy()[()])
    return normaliser


def normalised(env: VecEnv, source: VecNormalize, training: bool = True) -> VecEnv:
    """`env`, normalised as `source` does it. A `VecNormalize` is added unless `env` has one."""
    target = unwrap_vec_normalize(env)
    if target is None:
        env = target = VecNormalize(env, training, **{name: getattr(source, name) for name in SETTINGS})
    if source.norm_obs:
        target.obs_rms = copy.deepcopy(source.obs_rms)
    target.ret_rms = copy.deepcopy(source.ret_rms)
    return env


def _statistics(normaliser: VecNormalize) -> dict[str, RunningMeanStd]:
    observations = normaliser.obs_rms if normaliser.norm_obs else {}
    if not isinstance(observations, dict):
        observations = {"": observations}
    return {"returns": normaliser.ret_rms} | {f"observations/{key}": part for key, part in observations.items()}
