"""What `reconmem train` does around the training loop."""

import math
import random
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.utils import set_random_seed
from torch.utils.tensorboard import SummaryWriter

from reconmem.agents.checkpoints import snapshot
from reconmem.agents.evaluation import Evaluation, evaluate
from reconmem.agents.ppo import MemoryPPO
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.envs.factory import make_vec_env
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.console import console

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SELECTION_SEED = 2**31  # not `reconmem eval`'s default, so the best agent is not scored on the episodes that chose it
EVALUATION_SPACING = 3  # training takes at least this many steps for each one that evaluation takes


class ContinuedEvents(TensorBoardOutputFormat):
    """Drops whatever a killed run logged after its last checkpoint, so the curve carries on without a loop."""

    def __init__(self, folder: Path, step: int) -> None:
        self.writer = SummaryWriter(str(folder), purge_step=step + 1)
        self._is_closed = False


def tensorboard_logger(folder: Path, step: int) -> Logger:
    return Logger(str(folder), [ContinuedEvents(folder, step)])


class RunCallback(BaseCallback):
    model: MemoryPPO

    def _on_step(self) -> bool:
        return True


class Checkpoints(RunCallback):
    """Saves after pre-training, between updates, and at the end. Turns Ctrl-C and SIGTERM into a clean stop."""

    def __init__(self, path: Path, seconds: float) -> None:
        super().__init__()
        self.path, self.seconds = path, seconds
        self.due = 0.0
        self.interrupted = False

    def _on_training_start(self) -> None:
        self._handlers = {number: signal.signal(number, self._interrupt) for number in STOP_SIGNALS}

    def _interrupt(self, number: int, frame: object) -> None:
        if self.interrupted and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for an environment that hangs
        self.interrupted = True

    def _on_rollout_start(self) -> None:
        if time.monotonic() >= self.due:
            self.model.save(self.path)
            self.due = time.monotonic() + self.seconds

    def _on_step(self) -> bool:
        return not self.interrupted

    def _on_training_end(self) -> None:
        self.model.save(self.path)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


class Evaluations(RunCallback):
    """Scores the agent as `reconmem eval` does, logs `eval/` curves, keeps the best agent, and ends a solved run."""

    def __init__(self, config: RunConfig, checkpoints: Checkpoints, best_path: Path) -> None:
        super().__init__()
        self.config, self.checkpoints, self.best_path = config, checkpoints, best_path
        self.best_return = CHECKPOINT.read(best_path)[0]["mean_return"] if best_path.exists() else -math.inf
        self.solved_in_a_row = 0

    @property
    def solved(self) -> bool:
        """One evaluation can be lucky."""
        return self.solved_in_a_row >= 2

    def _on_step(self) -> bool:
        return not self.solved

    def _on_training_start(self) -> None:
        self.due = self.model.num_timesteps + self.config.eval_every

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.due and (result := self.evaluate()):
            spent = EVALUATION_SPACING * result.episodes * result.mean_length
            self.due = self.model.num_timesteps + max(self.config.eval_every, int(spent))

    def evaluate(self) -> Evaluation | None:
        """Waits until a training episode has ended. Their lengths bound an evaluation that would never end."""
        config, model = self.config, self.model
        if not (config.eval_episodes and model.ep_info_buffer):
            return None
        episodes = min(config.eval_episodes, max(1, model.num_timesteps // model.longest_episode))
        with own_global_generators(config.seed):
            env = make_vec_env(config.env, min(episodes, model.n_envs), config.env_kwargs)
            max_steps = max(1000, 2 * model.longest_episode)
            result = evaluate(
                model.policy,
                env,
                episodes,
                SELECTION_SEED,
                max_steps=max_steps,
                stop=lambda: self.checkpoints.interrupted,
            )
            env.close()
        if self.checkpoints.interrupted:
            return None
        passed = config.solved_at is not None and result.mean_return >= config.solved_at
        self.solved_in_a_row = self.solved_in_a_row + 1 if passed else 0
        if result.mean_return >= self.best_return:
            self.best_return = result.mean_return
            description, tensors = snapshot.describe(model)
            CHECKPOINT.write(self.best_path, description | {"mean_return": result.mean_return}, tensors)
        self.logger.record("eval/mean_reward", result.mean_return)
        self.logger.record("eval/mean_ep_length", result.mean_length)
        self.logger.record("eval/operations_per_step", result.reads_per_step)
        if result.success_rate is not None:
            self.logger.record("eval/success_rate", result.success_rate)
        for name, score in result.scores.items():
            self.logger.record(f"eval/score_{name}", score)
        self.logger.dump(model.num_timesteps)
        line = f"{model.num_timesteps:>11,} steps {model.seconds:>6,.0f} s   mean return {result.mean_return:.3f}"
        if model.policy.agent.max_operations:
            line += f"   {result.reads_per_step:.2f} operations a step" + (
                "" if model.warmup.released else " (warm-up)"
            )
        console.print(line)
        return result


@contextmanager
def own_global_generators(seed: int) -> Iterator[None]:
    """Users' environments often draw from the global generators. Evaluating must not move training's."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        set_random_seed((seed + 2**31) % 2**32)
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


class ProgressBar(RunCallback):
    def __init__(self) -> None:
        super().__init__()
        text = TextColumn("{task.description}", markup=False)
        columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), text)
        self.bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    def _on_training_start(self) -> None:
        self.task = self.bar.add_task("", total=1)
        self.bar.start()

    def _on_rollout_start(self) -> None:
        returns = [episode["r"] for episode in self.model.ep_info_buffer or ()]
        text = f"{self.model.num_timesteps:,} steps" + (f", training return {np.mean(returns):.3f}" if returns else "")
        self.bar.update(self.task, completed=1 - self.model._current_progress_remaining, description=text)
