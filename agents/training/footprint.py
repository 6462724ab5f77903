"""Refuse settings that cannot fit in a device's memory, before anything is allocated."""

import psutil
import torch

from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import PPOSettings
from reconmem.agents.settings.network import MAX_SIZE
from reconmem.agents.training.horizon import ROLLOUT_STEPS
from reconmem.agents.training.pace import LARGEST_BATCH
from reconmem.agents.trees import tree_bytes
from reconmem.errors import InputError

GIB = 2**30


def check_footprint(
    outline: MemoryPolicy, settings: PPOSettings, n_envs: int, n_steps: int, device: torch.device
) -> None:
    """`outline` is on the meta device."""
    needs, total = _needs(outline, settings, n_envs, n_steps), _memory(device)
    if sum(needs.values()) > total:
        raise InputError(
            f"these settings need at least {sum(needs.values()) / GIB:,.1f} GiB of memory, and there is "
            f"{total / GIB:,.1f} GiB: lower {max(needs, key=needs.__getitem__)}"
        )


def _memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total


def _needs(policy: MemoryPolicy, settings: PPOSettings, n_envs: int, n_steps: int) -> dict[str, int]:
    """Bytes, by the settings that would lower them."""
    with torch.device("meta"):
        policy.agent.make_room(MAX_SIZE)
        state = policy.agent.initial_state(1)
    encoder = policy.agent.encoder
    trace = (sum(encoder.unit_counts) + sum(encoder.switch_counts)) * policy.agent.reads_traces
    percept = 4 * (trace + 2 * encoder.embedding_size + encoder.layout_size)
    banks = policy.agent.sized_by
    n_steps = settings.n_steps or max(n_steps, *ROLLOUT_STEPS)
    steps = n_envs * n_steps
    windows = n_envs * -(-n_steps // settings.window)
    replayed = min(steps, max(settings.batch_size or LARGEST_BATCH, settings.window))
    return {  # a rollout is held twice while it is stacked; a weight has a gradient and Adam's two moments
        f"n_envs, n_steps, {banks}": tree_bytes(state) * (n_envs + 2 * windows),
        "n_envs, n_steps or the size of the observation": 2 * percept * steps,
        f"batch_size, {banks}": replayed * (4 * percept + policy.agent.bytes_per_replayed_step(state)),
        f"width, {banks}": 4 * tree_bytes(tuple(policy.parameters())),
    }
