"""Reinforcement-learning agents with reconstructive memory. Importing the package registers its environments."""

from reconmem.agents.base import Agent, Thought
from reconmem.agents.ppo import MemoryPPO
from reconmem.envs.factory import make_env, make_vec_env

__all__ = ["Agent", "MemoryPPO", "Thought", "make_env", "make_vec_env"]
