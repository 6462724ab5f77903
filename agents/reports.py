"""TensorBoard curves and pictures of how the agent uses its memory."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from stable_baselines3.common.logger import Image, Logger
from torch import Tensor

from reconmem.agents import head
from reconmem.agents.base import OPERATIONS, OUTPUT, Agent
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.reconstructive import ReadRecord, ReconstructiveAgent, ReconstructiveState
from reconmem.agents.rollout import Rollout
from reconmem.memory.addressing import entropy
from reconmem.memory.encoder import rescale

PICTURE_ROWS = 4
PANEL_PIXELS = 96
TimedReads = list[tuple[int, ReadRecord]]


@contextmanager
def recording_reads(agent: Agent, time: int, reads: TimedReads) -> Iterator[None]:
    if not isinstance(agent, ReconstructiveAgent):
        yield
        return
    agent.on_read = lambda read: reads.append((time, read))
    try:
        yield
    finally:
        agent.on_read = None


def record_memory_use(logger: Logger, rollout: Rollout, reads: TimedReads) -> None:
    if not isinstance(rollout.states, ReconstructiveState):
        return
    per_step = head.count_operations(rollout.steps.operations).float().mean((0, 1))
    for name, share in zip(OPERATIONS, per_step / per_step.sum(), strict=True):
        logger.record(f"head/{name}_share", share.item())
    logger.record("head/operations_per_step", per_step[:OUTPUT].sum().item())

    entropies = defaultdict(list)
    for _, read in reads:
        entropies[OPERATIONS[read.operation]].append(entropy(read.weights))
    for name, values in entropies.items():
        logger.record(f"memory/{name}_read_entropy", torch.cat(values).mean().item())
    logger.record("memory/working_occupancy", rollout.states.working.occupancy().mean().item())
    logger.record("memory/reconstructive_occupancy", rollout.states.traces.catalogue.occupancy().mean().item())


def record_pictures(logger: Logger, policy: MemoryPolicy, rollout: Rollout, reads: TimedReads) -> None:
    """For the reconstructive reads on the best-paid steps: the stored scene, the key over it, the reconstruction."""
    candidates = []
    for time, read in reads:
        if read.key is not None and policy.reader.spatial:
            ages = read.ages.gather(1, read.weights.argmax(2)).squeeze(1).tolist()
            rewards = rollout.steps.reward[time, read.rows].tolist()
            for env, age, reward, key in zip(read.rows.tolist(), ages, rewards, read.key, strict=True):
                if 0 < age <= time:  # the scene is in this rollout
                    candidates.append((reward, time - age, env, key))
    best = sorted(candidates, key=lambda candidate: -candidate[0])[:PICTURE_ROWS]
    if best:
        sheet = torch.cat([_panels(policy, rollout, time, env, key) for _, time, env, key in best], 1)
        logger.record("memory/scene_key_reconstruction", Image(sheet, "CHW"), exclude=("stdout", "log", "json", "csv"))


def _panels(policy: MemoryPolicy, rollout: Rollout, time: int, env: int, key: Tensor) -> Tensor:
    encoder = policy.agent.encoder
    inputs = policy.reader.inputs({name: part[env : env + 1] for name, part in rollout.observations[time].items()})
    inputs = [tensor.to(policy.device) for tensor in inputs]
    scene = _as_rgb(inputs[0] - inputs[0].min())
    reconstruction = _as_rgb(encoder.decode(encoder(inputs).trace, key.unsqueeze(0))[0].relu())
    attention = key[: encoder.unit_counts[0]].view(1, *encoder.branches[0].layers[0].shape).mean(1, keepdim=True)
    attention = F.interpolate(rescale(attention), scene.shape[2:])
    zoom = max(1, PANEL_PIXELS // max(scene.shape[2:]))
    panels = (scene, 0.6 * attention + 0.4 * scene, reconstruction)
    return torch.cat([F.pad(F.interpolate(panel, scale_factor=zoom), (2,) * 4, value=0.5)[0] for panel in panels], 2)


def _as_rgb(picture: Tensor) -> Tensor:
    """[1, channel, row, column] → [1, 3, row, column] in [0, 1]. Other channel counts are averaged in thirds."""
    return rescale(F.adaptive_avg_pool3d(picture.unsqueeze(1), (3, None, None)).squeeze(1))
