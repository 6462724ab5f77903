"""One run of a benchmark: train an agent against the clock, and score it on the way."""

import dataclasses
import functools
import hashlib
import json
import platform
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from reconmem.agents.evaluation import Scorekeeper, evaluate, seed_unseen_episodes
from reconmem.agents.ppo import MemoryPPO
from reconmem.scripts import train
from reconmem.scripts.arguments.bench import DEFAULT_PEER, PEERS
from reconmem.scripts.runs.arena import Arena
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.ending import Ending
from reconmem.scripts.runs.evaluations import SELECTION_SEED
from reconmem.scripts.runs.models import opened_model

CURVE_GROWTH = 1.15  # of the steps, from one evaluation to the next
MOST_COPIES = 100
LIBRARIES = ("reconmem", "torch", "stable-baselines3", "sb3-contrib", "gymnasium", "minigrid", "popgym")
Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    config: RunConfig  # a peer ignores its network and training
    tuning: dict[str, Any]  # the tuned peer's keywords
    episodes: int  # in the final score
    max_steps: int  # of an episode that is scored
    keeps_checkpoint: bool = False

    @property
    def identity(self) -> Result:
        """All that a result depends on."""
        settings = {name: value for name, value in dataclasses.asdict(self).items() if name != "keeps_checkpoint"}
        return {name: getattr(self.config, name) for name in ("env", "agent", "seed")} | {
            "settings": settings,
            "versions": versions(),
        }

    @property
    def name(self) -> str:
        """Ends in a digest of every setting and version, so a result is never taken for that of other ones."""
        config, settings = self.config, json.dumps(self.identity, sort_keys=True)
        env = re.sub(r"[^\w.-]", "_", config.env_name)
        return f"{env}-{config.agent}-{config.seed}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"


@functools.cache
def versions() -> dict[str, str]:
    return {name: each.version for name in LIBRARIES for each in [*metadata.distributions(name=name)][:1]}


class Score(NamedTuple):
    mean_return: float
    success_rate: float | None
    steps: int  # that the scoring took
    cut_short: int = 0  # episodes


class Curve(BaseCallback):
    """Scores the agent ever more rarely, with the clock stopped, and ends the run once it is solved or out of time."""

    def __init__(self, arena: Arena, score: Callable[[], Score], began: float) -> None:
        super().__init__()
        self.config, self.arena, self.score, self.began = arena.config, arena, score, began
        self.points: list[dict[str, float]] = []
        self.due, self.preparation, self.ending = 1.0, 0.0, Ending(self.config)
        self.waiting = False  # for `learn` to return, and free the environment

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def follow(self, model: BaseAlgorithm) -> None:
        """Train `model` to the end of the run."""
        while (steps := (self.config.steps or train.UNLIMITED_STEPS) - model.num_timesteps) > 0 and self._on_step():
            model.learn(steps, self, reset_num_timesteps=False)
            if self.waiting:
                self._add_point()

    def _on_training_start(self) -> None:
        self.preparation = self.preparation or self.seconds

    def _on_step(self) -> bool:
        has_time = self.seconds < 60 * (self.config.minutes or np.inf) or not self.preparation
        return has_time and not self.ending.reason and not self.waiting

    def _on_rollout_start(self) -> None:
        if self.config.eval_episodes and self.model.num_timesteps >= self.due:
            self.waiting = self.arena.borrows
            if not self.waiting:
                self._add_point()

    def _add_point(self) -> None:
        steps, seconds = self.model.num_timesteps, self.seconds
        score, self.waiting = self.score(), False
        self.points.append({"steps": steps, "seconds": seconds, "mean_return": score.mean_return})
        self.ending.note(steps, score.mean_return)
        self.due = max(CURVE_GROWTH * steps, steps + score.steps)
        self.began = time.monotonic() - seconds


def run_job(job: Job) -> Result:
    """It should have a fresh process, whose memory it reports."""
    config = job.config
    torch.set_num_threads(config.threads)
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch, which is no agent's work
    opened = _contestant(job)
    began = time.monotonic()
    with opened as model, closing(Arena(config, model, _has_one_copy(model, config))) as arena:
        model.set_logger(Logger(None, []))
        curve = Curve(arena, lambda: _score(arena, job, config.eval_episodes, SELECTION_SEED), began)
        with _peak_memory() as peak:
            curve.follow(model)
            steps, seconds = model.num_timesteps, curve.seconds
        if isinstance(model, MemoryPPO):
            model.seconds = seconds  # without the scoring, for a run that is resumed
        final, sampled = (_score(arena, job, job.episodes, 0, deterministic) for deterministic in (True, False))
    return {
        **job.identity,
        "steps": steps,
        "seconds": seconds,
        "steps_per_second": steps / (seconds - curve.preparation),
        "peak_mib": peak[0] / 2**20,
        "mean_return": final.mean_return,
        "sampled_return": sampled.mean_return,
        "success_rate": final.success_rate,
        "cut_short": final.cut_short,
        "curve": [*curve.points, {"steps": steps, "seconds": seconds, "mean_return": final.mean_return}],
        "weights": sum(weight.numel() for weight in model.policy.parameters() if weight.requires_grad),
        "machine": {"platform": platform.platform(), "cpus": psutil.cpu_count(), "device": str(model.device)},
        **({"checkpoint": _saved(model)} if job.keeps_checkpoint else {}),
    }


def _saved(model: BaseAlgorithm) -> bytes:
    """The worker may be on another machine."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.zip"))
        return path.read_bytes()


def _contestant(job: Job) -> AbstractContextManager[BaseAlgorithm]:
    """The model, which is made on entry."""
    if job.config.agent not in PEERS:
        return opened_model(job.config)
    from reconmem.scripts.benchmark import peer  # it needs an extra

    return peer.opened_model(job.config, job.tuning)


def _has_one_copy(model: BaseAlgorithm, config: RunConfig) -> bool:
    """By the user's choice. The untuned peer always trains on one."""
    return (config.training.n_envs if config.agent == DEFAULT_PEER else model.n_envs) == 1


def _score(arena: Arena, job: Job, episodes: int, seed: int, deterministic: bool = True) -> Score:
    """Every agent plays the same unseen episodes, and they are scored alike."""
    with arena.opened(min(episodes, MOST_COPIES), seed) as copies:
        if isinstance(arena.model, MemoryPPO):  # `predict` would copy the banks on every step
            result = evaluate(arena.model.policy, copies, episodes, seed, (), deterministic, job.max_steps)
            return Score(
                result.mean_return, result.success_rate, int(result.episodes * result.mean_length), result.cut_short
            )
        from reconmem.scripts.benchmark.peer import shown

        env = shown(copies, arena.model)
        seed_unseen_episodes(env, seed)
        keeper = Scorekeeper(env, episodes, job.max_steps)
        observation: Any = env.reset()
        state, starts = None, np.ones(env.num_envs, bool)
        while keeper.remaining.any():
            actions, state = arena.model.predict(observation, state, starts, deterministic)
            observation, rewards, starts, infos = env.step(actions)
            keeper.note(rewards, starts, infos)
    totals, steps, _, cuts = zip(*keeper.games, strict=True)
    return Score(float(np.mean(totals)), keeper.success_rate, sum(steps), sum(cuts))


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
