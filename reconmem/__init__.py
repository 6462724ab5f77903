"""Reinforcement-learning agents with reconstructive memory. Importing the package registers its environments."""

from reconmem.agents.ppo import MemoryPPO
from reconmem.envs.factory import make_env, make_vec_env

__all__ = ["MemoryPPO", "make_env", "make_vec_env"]
