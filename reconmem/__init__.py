"""Reinforcement-learning agents with reconstructive memory. Importing the package registers its environments."""

from reconmem.agents.models.base import Agent, Thought
from reconmem.agents.ppo import MemoryPPO
from reconmem.agents.relay import RewardRelay
from reconmem.envs.factory import make_env, make_vec_env
from reconmem.memory.banks.consolidation import Consolidation
from reconmem.memory.ntm.machine import NTM
from reconmem.memory.photos.memory import PhotoMemory
from reconmem.pictures import read_folder, read_video

__all__ = [
    "NTM",
    "Agent",
    "Consolidation",
    "MemoryPPO",
    "PhotoMemory",
    "RewardRelay",
    "Thought",
    "make_env",
    "make_vec_env",
    "read_folder",
    "read_video",
]
