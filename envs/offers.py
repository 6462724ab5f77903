"""What an environment may offer beyond Gymnasium's interface, each as an attribute. None is a hyper-parameter."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from reconmem.envs.vector.attributes import offers
from reconmem.errors import check_flag, check_tables

LABELS = "labelled_observations"  # (count, seed) → observations, and which classes [count, class] each shows
EASIER = "easier_versions"  # options that make it easier, to be mixed into training
PHOTOGRAPHS = "shows_photographs"  # true if a network that has seen the real world suits its pictures
Options = Mapping[str, Any]


def easier_versions(env: gym.Env[Any, Any]) -> Sequence[Options]:
    versions = env.get_wrapper_attr(EASIER) if env.has_wrapper_attr(EASIER) else []
    check_tables(EASIER, versions)
    return versions


def shows_photographs(env: VecEnv) -> bool:
    shows = offers(env, PHOTOGRAPHS) and env.get_attr(PHOTOGRAPHS, 0)[0]
    check_flag(PHOTOGRAPHS, shows)
    return shows
