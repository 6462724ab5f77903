"""Refuse a device that is missing, or settings that cannot fit in its memory, before anything is allocated."""

from collections.abc import Callable
from typing import Any

import psutil
import torch

from reconmem.agents.models.reconstructive import ReconstructiveState
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import PPOSettings
from reconmem.agents.trees import tree_leaves
from reconmem.errors import InputError
from reconmem.memory.ntm.machine import NTMState

GIB = 2**30


def find_device(name: torch.device | str) -> torch.device:
    """Unlike Stable-Baselines3, never fall back to the CPU when a GPU was asked for."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use device {name!r}: {str(error).splitlines()[0]}") from error


def check_footprint(
    build_policy: Callable[[], MemoryPolicy], settings: PPOSettings, n_envs: int, n_steps: int, device: torch.device
) -> None:
    needs, total = _needs(build_policy, settings, n_envs, n_steps), _memory(device)
    if sum(needs.values()) > total:
        raise InputError(
            f"these settings need at least {sum(needs.values()) / GIB:,.1f} GiB of memory, and there is "
            f"{total / GIB:,.1f} GiB: lower {max(needs, key=needs.__getitem__)}"
        )


def fits_easily(
    build_policy: Callable[[], MemoryPolicy], settings: PPOSettings, n_envs: int, n_steps: int, device: torch.device
) -> bool:
    """For growth that nobody asked for, which must never be what runs a machine out of memory."""
    return sum(_needs(build_policy, settings, n_envs, n_steps).values()) < _memory(device) / 8


def _memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total


def _needs(
    build_policy: Callable[[], MemoryPolicy], settings: PPOSettings, n_envs: int, n_steps: int
) -> dict[str, int]:
    """Bytes, by the settings that would lower them."""
    with torch.device("meta"):  # tensors with shapes but no storage
        policy = build_policy()
        state = policy.agent.initial_state(1)
    encoder = policy.agent.encoder
    trace = (sum(encoder.unit_counts) + sum(encoder.switch_counts)) * policy.agent.reads_traces
    percept = 4 * (trace + encoder.embedding_size + encoder.layout_size)
    searched = _size(state.working) if isinstance(state, ReconstructiveState) else 0
    rewritten = 4 * _size(state) if isinstance(state, NTMState) else 0  # each replayed step keeps its own memory
    banks = "ntm_rows or ntm_columns" if rewritten else "reconstructive_capacity or working_capacity"
    steps = n_envs * n_steps
    windows = n_envs * -(-n_steps // settings.gradient_window)
    replayed = min(steps, max(settings.batch_size, settings.gradient_window))
    return {  # a rollout is held twice while it is stacked; a weight has a gradient and Adam's two moments
        f"n_envs, n_steps, {banks}": _size(state) * (n_envs + 2 * windows),
        "n_envs, n_steps or the size of the observation": 2 * percept * steps,
        f"batch_size, {banks}": replayed * (4 * percept + searched + rewritten),
        "width, working_capacity or reconstructive_capacity": 4 * _size(tuple(policy.parameters())),
    }


def _size(tree: Any) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(tree))
