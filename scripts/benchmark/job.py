"""One run of a benchmark: train an agent against the clock, and score it on the way."""

import dataclasses
import functools
import hashlib
import json
import platform
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NamedTuple, cast

import numpy as np
import psutil
import torch
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from reconmem.agents.evaluation import seed_unseen_episodes
from reconmem.envs.factory import make_env
from reconmem.envs.vector.serial import SerialVecEnv
from reconmem.envs.wrappers.monitor import RunningMonitor
from reconmem.scripts import train
from reconmem.scripts.runs.callbacks import SELECTION_SEED, own_global_generators
from reconmem.scripts.runs.config import RunConfig

TUNED_PEER, DEFAULT_PEER = PEERS = "recurrent-ppo", "recurrent-ppo-default"
CURVE_GROWTH = 1.15  # of the steps, from one evaluation to the next
MOST_COPIES = 100
Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    config: RunConfig  # a peer ignores its network and training
    tuning: dict[str, Any]  # the tuned peer's keywords
    episodes: int  # in the final score
    max_steps: int  # of an episode that is scored

    @property
    def name(self) -> str:
        """Ends in a digest of every setting and version, so a result is never taken for that of other ones."""
        config, settings = self.config, json.dumps([dataclasses.asdict(self), versions()], sort_keys=True)
        env = re.sub(r"[^\w.-]", "_", config.env_name)
        return f"{env}-{config.agent}-{config.seed}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"


@functools.cache
def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("reconmem", "torch", "stable-baselines3")}


class Score(NamedTuple):
    mean_return: float
    success_rate: float | None
    steps: int  # that the scoring took


class Curve(BaseCallback):
    """Scores the agent ever more rarely, with the clock stopped, and ends the run once it is solved or out of time."""

    def __init__(self, config: RunConfig, score: Callable[[], Score], began: float) -> None:
        super().__init__()
        self.config, self.score, self.began = config, score, began
        self.points: list[dict[str, float]] = []
        self.due, self.solved_in_a_row = 1.0, 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def _on_training_start(self) -> None:
        self.preparation = self.seconds

    def _on_step(self) -> bool:
        return self.solved_in_a_row < 2 and self.seconds < 60 * (self.config.minutes or np.inf)

    def _on_rollout_start(self) -> None:
        steps, seconds, solved_at = self.model.num_timesteps, self.seconds, self.config.solved_at
        if self.config.eval_episodes and steps >= self.due:
            score = self.score()
            self.points.append({"steps": steps, "seconds": seconds, "mean_return": score.mean_return})
            passed = solved_at is not None and score.mean_return >= solved_at
            self.solved_in_a_row = self.solved_in_a_row + 1 if passed else 0
            self.due = max(CURVE_GROWTH * steps, steps + score.steps)
            self.began = time.monotonic() - seconds


def run_job(job: Job) -> Result:
    """It should have a fresh process, whose memory it reports."""
    config = job.config
    torch.set_num_threads(config.threads)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch, which is no agent's work
    create, shown = _contestant(job)
    with _peak_memory() as peak:
        began = time.monotonic()
        model = create()
        model.set_logger(Logger(None, []))
        curve = Curve(config, lambda: _score(model, shown, job, config.eval_episodes, SELECTION_SEED), began)
        model.learn(config.steps or train.UNLIMITED_STEPS, curve)
        steps, seconds = model.num_timesteps, curve.seconds
    cast(VecEnv, model.env).close()
    final, sampled = (_score(model, shown, job, job.episodes, 0, deterministic) for deterministic in (True, False))
    return {
        "env": config.env,
        "agent": config.agent,
        "seed": config.seed,
        "steps": steps,
        "seconds": seconds,
        "steps_per_second": steps / (seconds - curve.preparation),
        "peak_mib": peak[0] / 2**20,
        "mean_return": final.mean_return,
        "sampled_return": sampled.mean_return,
        "success_rate": final.success_rate,
        "curve": [*curve.points, {"steps": steps, "seconds": seconds, "mean_return": final.mean_return}],
        "weights": sum(weight.numel() for weight in model.policy.parameters() if weight.requires_grad),
        "machine": {"platform": platform.platform(), "cpus": psutil.cpu_count(), "device": str(model.device)},
        "versions": versions(),
        "settings": dataclasses.asdict(job),
    }


def _contestant(job: Job) -> tuple[Callable[[], BaseAlgorithm], Callable[[VecEnv], VecEnv]]:
    """How to make the model, and how to show it an environment."""
    if job.config.agent not in PEERS:
        return lambda: train.create(job.config), lambda env: env
    from reconmem.scripts.benchmark import peer  # it needs an extra

    return lambda: peer.create(job.config, job.tuning), lambda env: peer.shown(env, bool(job.tuning))


def _score(
    model: BaseAlgorithm,
    shown: Callable[[VecEnv], VecEnv],
    job: Job,
    episodes: int,
    seed: int,
    deterministic: bool = True,
) -> Score:
    """Every agent plays the same unseen episodes, through the same code."""
    config, successes = job.config, []

    def limited() -> RunningMonitor:
        return RunningMonitor(TimeLimit(make_env(config.env, **config.env_kwargs), job.max_steps))

    def note_success(step: dict[str, Any], _: object) -> None:
        if step["done"]:
            successes.append(step["info"].get("is_success"))

    with own_global_generators(seed):
        env = shown(SerialVecEnv([limited] * min(episodes, MOST_COPIES)))
        seed_unseen_episodes(env, seed)
        returns, lengths = evaluate_policy(
            model, env, episodes, deterministic, callback=note_success, return_episode_rewards=True
        )
        env.close()
    reports_success = any(success is not None for success in successes)
    success_rate = float(np.mean([success or 0 for success in successes])) if reports_success else None
    return Score(float(np.mean(returns)), success_rate, int(np.sum(lengths)))


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Yields a list whose one item is the most bytes that the process has held, sampled 20 times a second."""
    process, finished = psutil.Process(), threading.Event()
    peak = [process.memory_info().rss]

    def sample() -> None:
        while not finished.wait(0.05):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        finished.set()
