"""Reinforcement-learning agents with reconstructive memory. Importing the package registers its environments."""

import importlib
from typing import TYPE_CHECKING, Any

import reconmem.envs  # noqa: F401

if TYPE_CHECKING:
    from reconmem.agents.models.base import Agent, Thought
    from reconmem.agents.ppo import MemoryPPO
    from reconmem.agents.relay import RewardRelay
    from reconmem.envs.factory import make_env, make_vec_env
    from reconmem.memory.ntm.machine import NTM
    from reconmem.memory.photos.memory import PhotoMemory
    from reconmem.memory.settings import Consolidation
    from reconmem.pictures import read_folder, read_video

_HOMES = {  # imported on first use, since torch takes seconds
    "NTM": "memory.ntm.machine",
    "Agent": "agents.models.base",
    "Consolidation": "memory.settings",
    "MemoryPPO": "agents.ppo",
    "PhotoMemory": "memory.photos.memory",
    "RewardRelay": "agents.relay",
    "Thought": "agents.models.base",
    "make_env": "envs.factory",
    "make_vec_env": "envs.factory",
    "read_folder": "pictures",
    "read_video": "pictures",
}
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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
