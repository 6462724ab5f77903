"""Score a policy on episodes that training never saw."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from reconmem.agents.models.base import OPERATIONS
from reconmem.agents.networks import head
from reconmem.agents.networks.observations import check_finite
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import Read
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.errors import unknown

MAX_STEPS = 200_000  # of an episode; a deterministic policy can loop for ever where there is no time limit


@dataclass(frozen=True)
class Evaluation:
    mean_return: float
    std_return: float
    success_rate: float | None  # None if the environment gives no `info["is_success"]`
    scores: dict[str, float]  # the mean of each entry of the last `info["scores"]`, if the environment gives it
    episodes: int
    cut_short: int  # episodes that reached `max_steps`; they count with the return that they had by then
    mean_length: float
    ops_per_step: dict[str, float]
    ops_per_step_by_phase: dict[str, dict[str, float]]  # by `info["phase"]`, if the environment gives it

    @property
    def reads_per_step(self) -> float:
        """Operations other than the output."""
        return sum(self.ops_per_step.values()) - 1


def evaluate(
    policy: MemoryPolicy,
    env: VecEnv,
    episodes: int,
    seed: int = 0,
    lesions: Iterable[str] = (),
    deterministic: bool = True,
    max_steps: int = MAX_STEPS,
    stop: Callable[[], bool] = lambda: False,
) -> Evaluation:
    """Play `episodes` in `env`, which `make_vec_env` made. `stop` cuts every episode short once it returns true.

    Each copy of the environment plays a fixed share of the episodes, so short ones are not over-counted. A copy
    whose episode is cut short plays no more.
    """
    silenced, generator = lesioned_operations(lesions), seed_unseen_episodes(env, seed)
    remaining = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
    returns, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
    played: list[tuple[float, int, Any, bool]] = []  # return, length, success, cut short
    scores = defaultdict(list)
    counts: dict[str | None, NDArray[np.int64]] = defaultdict(lambda: np.zeros(len(OPERATIONS), np.int64))

    observation, starts = env.reset(), np.ones(env.num_envs, bool)
    normaliser, infos = unwrap_vec_normalize(env), env.unwrapped.reset_infos
    state = policy.agent.initial_state(env.num_envs)
    with policy.agent.lesioned(silenced):
        while remaining.any():
            batch = flatten_observation(observation)
            check_finite(batch, "a step of evaluation")
            actions, thought, state = policy.act(policy.perceive(batch, lengths), state, deterministic, generator)
            step_counts = head.count_operations(thought.operations).cpu().numpy()
            for row in remaining.nonzero()[0]:
                phase = (env.unwrapped.reset_infos if starts[row] else infos)[row].get("phase")
                counts[None if phase is None else str(phase)] += step_counts[row]
            observation, rewards, starts, infos = env.step(actions)
            check_finite({"reward": rewards}, "a step of evaluation")
            returns += normaliser.get_original_reward() if normaliser else rewards
            lengths += 1
            for row in ((starts | (lengths >= max_steps) | stop()) & (remaining > 0)).nonzero()[0]:
                total = infos[row]["episode"]["r"] if starts[row] else returns[row]
                played.append((total, lengths[row], infos[row].get("is_success"), not starts[row]))
                for name, score in _scores(infos[row]).items():
                    scores[name].append(score)
                remaining[row] = remaining[row] - 1 if starts[row] else 0
            returns[starts] = lengths[starts] = 0

    totals, steps, successes, cuts = zip(*played, strict=True)
    reports_success = any(success is not None for success in successes)
    return Evaluation(
        mean_return=float(np.mean(totals)),
        std_return=float(np.std(totals)),
        success_rate=float(np.mean([success or 0 for success in successes])) if reports_success else None,
        scores={name: float(np.mean(values)) for name, values in sorted(scores.items())},
        episodes=len(played),
        cut_short=sum(cuts),
        mean_length=float(np.mean(steps)),
        ops_per_step=_per_step(np.sum(list(counts.values()), 0)),
        ops_per_step_by_phase={phase: _per_step(count) for phase, count in counts.items() if phase is not None},
    )


def lesioned_operations(names: Iterable[str]) -> list[int]:
    names = list(names)
    for name in names:
        if name not in get_args(Read):
            raise unknown("lesion", name, get_args(Read))
    return [OPERATIONS.index(name) for name in names]


def seed_unseen_episodes(env: VecEnv, seed: int) -> torch.Generator:
    """Return the generator for the agent's own sampling."""
    generator = torch.Generator().manual_seed(seed)
    env.seed(2**31 + int(torch.randint(2**30, (), generator=generator)))  # training's seeds are all lower
    return generator


def _scores(info: dict[str, Any]) -> dict[str, float]:
    """An environment may use the key for something else."""
    given = info["scores"] if isinstance(info.get("scores"), Mapping) else {}
    return {str(name): float(score) for name, score in given.items() if isinstance(score, Real)}


def _per_step(counts: NDArray[np.int64]) -> dict[str, float]:
    """Every step has one output, so the outputs count the steps."""
    return dict(zip(OPERATIONS, (counts / counts[-1]).tolist(), strict=True))
