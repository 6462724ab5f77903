"""Score a policy on episodes that training never saw."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from reconmem.agents.models.base import OPERATIONS
from reconmem.agents.networks import head
from reconmem.agents.networks.observations import check_finite
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings.network import Read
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
    max_steps: int
    mean_length: float
    ops_per_step: dict[str, float]
    ops_per_step_by_phase: dict[str, dict[str, float]]  # by `info["phase"]`, if the environment gives it

    @property
    def reads_per_step(self) -> float:
        """Operations other than the output."""
        return sum(self.ops_per_step.values()) - 1


class Game(NamedTuple):
    total: float
    steps: int
    info: dict[str, Any]  # of its last step
    is_cut_short: bool


class Scorekeeper:
    """Follows `episodes` whole games: a lost life that ends the agent's episode does not end one.

    Each copy of the environment plays a fixed share, so short games are not over-counted. A copy whose game is cut
    short plays no more.
    """

    def __init__(self, env: VecEnv, episodes: int, max_steps: int) -> None:
        self.env, self.max_steps, self.normaliser = env, max_steps, unwrap_vec_normalize(env)
        self.remaining = np.bincount(np.arange(episodes) % env.num_envs, minlength=env.num_envs)
        self.returns, self.lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self.games: list[Game] = []

    def note(self, rewards: NDArray[Any], dones: NDArray[np.bool_], infos: list[Any], stop: bool = False) -> None:
        check_finite({"reward": rewards}, "a step of evaluation")
        self.returns += self.normaliser.get_original_reward() if self.normaliser else rewards
        self.lengths += 1
        is_due = (self.lengths >= self.max_steps) | stop
        for row in ((dones | is_due) & (self.remaining > 0)).nonzero()[0].tolist():
            if dones[row] and "episode" in infos[row]:
                self._end(row, infos[row]["episode"]["r"], infos[row])
            elif dones[row] and len(self._monitored_rewards(row)) < self.lengths[row]:  # ended outside the monitor
                self._end(row, self.returns[row], infos[row])
            elif is_due[row]:
                monitored = self._monitored_rewards(row)
                self._end(row, math.fsum(monitored) if monitored else self.returns[row], infos[row], is_cut_short=True)

    def _monitored_rewards(self, row: int) -> list[float]:
        """Those of the game under way, if the environment came with a `Monitor` of its own."""
        return self.env.get_attr("rewards", [row])[0] if self.env.env_is_wrapped(Monitor, [row])[0] else []

    def _end(self, row: int, total: float, info: dict[str, Any], is_cut_short: bool = False) -> None:
        self.games.append(Game(float(total), int(self.lengths[row]), info, is_cut_short))
        self.remaining[row] = 0 if is_cut_short else self.remaining[row] - 1
        self.returns[row] = self.lengths[row] = 0

    @property
    def success_rate(self) -> float | None:
        successes = [game.info.get("is_success") for game in self.games]
        is_reported = any(success is not None for success in successes)
        return float(np.mean([success or 0 for success in successes])) if is_reported else None


def evaluate(
    policy: MemoryPolicy,
    env: VecEnv,
    episodes: int,
    seed: int = 0,
    lesions: Iterable[str] = (),
    deterministic: bool = True,
    max_steps: int = MAX_STEPS,
    stop: Callable[[], bool] = lambda: False,
    progress: Callable[[int], None] = lambda finished: None,
) -> Evaluation:
    """Play `episodes` in `env`, which `make_vec_env` made. `stop` cuts every episode short once it returns true.

    After each step, `progress` gets the number of episodes that have finished.
    """
    silenced, generator = lesioned_operations(lesions), seed_unseen_episodes(env, seed)
    keeper, elapsed = Scorekeeper(env, episodes, max_steps), np.zeros(env.num_envs, int)
    counts: dict[str | None, NDArray[np.int64]] = defaultdict(lambda: np.zeros(len(OPERATIONS), np.int64))

    observation, starts, infos = env.reset(), np.ones(env.num_envs, bool), env.unwrapped.reset_infos
    state, rewards = policy.initial_state(env.num_envs), np.zeros(env.num_envs)
    with policy.agent.lesioned(silenced):
        while keeper.remaining.any():
            batch = flatten_observation(observation)
            check_finite(batch, "a step of evaluation")
            actions, decision, state = policy.act(
                policy.perceive(batch, elapsed, rewards, state), state, deterministic, generator
            )
            step_counts = head.count_operations(decision.thought.operations).cpu().numpy()
            for row in keeper.remaining.nonzero()[0]:
                phase = (env.unwrapped.reset_infos if starts[row] else infos)[row].get("phase")
                counts[None if phase is None else str(phase)] += step_counts[row]
            observation, rewards, starts, infos = env.step(actions)
            keeper.note(rewards, starts, infos, stop())
            elapsed = np.where(starts, 0, elapsed + 1)
            progress(len(keeper.games))

    totals, steps, last_infos, cuts = zip(*keeper.games, strict=True)
    return Evaluation(
        mean_return=float(np.mean(totals)),
        std_return=float(np.std(totals)),
        success_rate=keeper.success_rate,
        scores=_mean_scores(last_infos),
        episodes=len(totals),
        cut_short=sum(cuts),
        max_steps=max_steps,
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
    abandon_games(env)
    return generator


def abandon_games(env: VecEnv) -> None:
    """Make the next reset begin a new game. Under `EpisodicLifeEnv`, it would carry on the one under way."""
    if env.has_attr("was_real_done"):
        env.env_method("set_wrapper_attr", "was_real_done", True)


def _mean_scores(infos: Iterable[dict[str, Any]]) -> dict[str, float]:
    """An environment may use the key for something else."""
    scores = defaultdict(list)
    for info in infos:
        for name, score in info["scores"].items() if isinstance(info.get("scores"), Mapping) else ():
            if isinstance(score, Real):
                scores[str(name)].append(float(score))
    return {name: float(np.mean(values)) for name, values in sorted(scores.items())}


def _per_step(counts: NDArray[np.int64]) -> dict[str, float]:
    """Every step has one output, so the outputs count the steps."""
    return dict(zip(OPERATIONS, (counts / counts[-1]).tolist(), strict=True))
