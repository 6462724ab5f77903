"""Score a policy on episodes that training never saw."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import DummyVecEnv

from reconmem.agents import head
from reconmem.agents.base import OPERATIONS
from reconmem.agents.observations import check_finite
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import Read
from reconmem.envs.adapters import flatten_observation
from reconmem.errors import unknown


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean_return: float
    std_return: float
    mean_length: float
    success_rate: float | None  # None if the environment gives no `info["is_success"]`
    ops_per_step: dict[str, float]
    ops_per_step_by_phase: dict[str, dict[str, float]]  # by `info["phase"]`, if the environment gives it


def evaluate(
    policy: MemoryPolicy,
    env: DummyVecEnv,
    episodes: int,
    seed: int = 0,
    lesions: Iterable[Read] = (),
    deterministic: bool = True,
) -> Evaluation:
    """Each copy of the environment plays a fixed share of the episodes, so short ones are not over-counted."""
    lesions = list(lesions)
    for name in lesions:
        if name not in get_args(Read):
            raise unknown("lesion", name, get_args(Read))
    generator = torch.Generator().manual_seed(seed)
    env.seed(2**31 + int(torch.randint(2**30, (), generator=generator)))  # training's seeds are all lower
    remaining = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
    finished, successes = [], []
    counts: dict[str | None, NDArray[np.int64]] = defaultdict(lambda: np.zeros(len(OPERATIONS), np.int64))

    observation, starts = env.reset(), np.ones(env.num_envs, bool)
    infos = env.reset_infos
    state = policy.agent.initial_state(env.num_envs)
    with policy.agent.lesioned(OPERATIONS.index(name) for name in lesions):
        while remaining.any():
            batch = flatten_observation(observation)
            check_finite(batch, "a step of evaluation")
            actions, thought, state = policy.act(policy.perceive(batch, starts), state, deterministic, generator)
            step_counts = head.count_operations(thought.operations).cpu().numpy()
            for row in remaining.nonzero()[0]:
                phase = (env.reset_infos if starts[row] else infos)[row].get("phase")
                counts[None if phase is None else str(phase)] += step_counts[row]
            observation, rewards, starts, infos = env.step(actions)
            check_finite({"reward": rewards}, "a step of evaluation")
            for row in (starts & (remaining > 0)).nonzero()[0]:
                remaining[row] -= 1
                finished.append(infos[row]["episode"])
                if infos[row].get("is_success") is not None:
                    successes.append(infos[row]["is_success"])

    returns = [episode["r"] for episode in finished]
    return Evaluation(
        episodes=len(finished),
        mean_return=float(np.mean(returns)),
        std_return=float(np.std(returns)),
        mean_length=float(np.mean([episode["l"] for episode in finished])),
        success_rate=float(np.sum(successes) / len(finished)) if successes else None,
        ops_per_step=_per_step(np.sum(list(counts.values()), 0)),
        ops_per_step_by_phase={phase: _per_step(count) for phase, count in counts.items() if phase is not None},
    )


def _per_step(counts: NDArray[np.int64]) -> dict[str, float]:
    """Every step has one output, so the outputs count the steps."""
    return dict(zip(OPERATIONS, (counts / counts[-1]).tolist(), strict=True))
