"""TensorBoard curves and pictures of how the agent uses its memory."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from stable_baselines3.common.logger import Image, Logger
from torch import Tensor

from reconmem.agents import pictures
from reconmem.agents.models.base import OPERATIONS, OUTPUT, Agent, ReadRecord
from reconmem.agents.networks import head
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.training.rollout import Rollout
from reconmem.memory.banks.addressing import entropy

PICTURE_ROWS = 4
PANEL_PIXELS = 96
TimedReads = list[tuple[int, ReadRecord]]


@contextmanager
def recording_reads(agent: Agent, time: int, reads: TimedReads | None) -> Iterator[None]:
    agent.on_read = None if reads is None else lambda read: reads.append((time, read))
    try:
        yield
    finally:
        agent.on_read = None


def record_memory_use(logger: Logger, agent: Agent, rollout: Rollout) -> None:
    if not agent.max_operations:
        return
    per_step = head.count_operations(rollout.steps.operations).float().mean((0, 1))
    for name, share in zip(OPERATIONS, (per_step / per_step.sum()).tolist(), strict=True):
        logger.record(f"head/{name}_share", share)
    logger.record("head/operations_per_step", per_step[:OUTPUT].sum().item())

    entropies = defaultdict(list)
    for _, read in rollout.reads:
        if read.weights is not None:
            entropies[OPERATIONS[read.operation]].append(entropy(read.weights))
    for name, values in entropies.items():
        logger.record(f"memory/{name}_read_entropy", torch.cat(values).mean().item())
    for name, ages in agent.ages(rollout.states).items():
        logger.record(f"memory/{name}_occupancy", ages.sign().float().mean().item())


def record_pictures(logger: Logger, policy: MemoryPolicy, rollout: Rollout) -> None:
    """For the keys used on the best-paid steps: the scene, the key over it, the reconstruction."""
    candidates = []
    for time, read in rollout.reads:
        if read.code is not None and policy.reader.spatial:
            rewards = rollout.steps.reward[time, read.rows].tolist()
            for env, age, reward, code in zip(read.rows.tolist(), read.best_ages(), rewards, read.code, strict=True):
                if age is not None and age <= time:  # the scene is in this rollout
                    candidates.append((reward, time - age, env, code))
    best = sorted(candidates, key=lambda candidate: -candidate[0])[:PICTURE_ROWS]
    if best:
        sheet = torch.cat([_row(policy, rollout, time, env, code) for _, time, env, code in best], 1)
        logger.record("memory/scene_key_reconstruction", Image(sheet, "CHW"), exclude=("stdout", "log", "json", "csv"))


def _row(policy: MemoryPolicy, rollout: Rollout, time: int, env: int, code: Tensor) -> Tensor:
    observation = {name: part[env : env + 1] for name, part in rollout.observations[time].items()}
    panels = torch.stack(pictures.panels(policy, observation, code))
    zoom = max(1, PANEL_PIXELS // max(panels.shape[2:]))
    return torch.cat(list(F.pad(F.interpolate(panels, scale_factor=zoom), (2,) * 4, value=0.5)), 2)
