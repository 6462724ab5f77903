"""What `reconmem train` does around the training loop."""

import signal
import time
from typing import Any

import numpy as np
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from stable_baselines3.common.callbacks import BaseCallback

from reconmem.agents.ppo import MemoryPPO
from reconmem.scripts.console import console
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.folder import RunFolder
from reconmem.scripts.runs.logs import RunLogs

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class RunCallback(BaseCallback):
    model: MemoryPPO

    def _on_step(self) -> bool:
        return True


class Checkpoints(RunCallback):
    """Saves after pre-training, between updates, and at the end. Turns Ctrl-C and SIGTERM into a clean stop.

    A resumed run leaves its folder as it is until its settings have worked: for an update and, if they change the
    environment, to the end of an episode or until a checkpoint is due.
    """

    def __init__(self, model: MemoryPPO, config: RunConfig, folder: RunFolder, saved: RunConfig | None) -> None:
        super().__init__()
        self.model, self.config, self.folder, self.saved = model, config, folder, saved
        self.logs = RunLogs(folder.path, config, model.num_timesteps)
        self.first_step = model.num_timesteps
        self.due = time.monotonic() + config.checkpoint_seconds if model.num_timesteps else 0.0
        self.is_env_untried = bool(saved and (saved.task, saved.easier) != (config.task, config.easier))
        self.is_adopted = self.interrupted = False
        self._handlers: dict[signal.Signals, Any] = {}

    def adopt_config(self) -> None:
        if not self.is_adopted:
            if self.saved and self.saved.task != self.config.task:
                self.folder.retire_best()
            self.folder.write_config(self.config)
            self.logs.release()
            self.is_adopted = True

    def save(self) -> None:
        self.adopt_config()
        self.model.save(self.folder.checkpoint_path)
        self.due = time.monotonic() + self.config.checkpoint_seconds

    def rescue(self) -> bool:
        """After an error, save what has been learned. Return whether there was any."""
        if has_learned := self.is_adopted and self.model.num_timesteps > self.first_step:
            self.save()
        return has_learned

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_training_start(self) -> None:
        self._handlers = self._handlers or {number: signal.signal(number, self._interrupt) for number in STOP_SIGNALS}

    def _interrupt(self, number: int, frame: object) -> None:
        if self.interrupted and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for an environment that hangs
        self.interrupted = True

    def _on_rollout_start(self) -> None:
        if self.saved and self.model.num_timesteps == self.first_step:
            return
        if time.monotonic() >= self.due:
            self.save()
        elif not self.is_env_untried:
            self.adopt_config()

    def _on_step(self) -> bool:
        self.is_env_untried = self.is_env_untried and not self.locals["dones"][0]  # the first copy is never easier
        return not self.interrupted


class ProgressBar(RunCallback):
    def __init__(self) -> None:
        super().__init__()
        text = TextColumn("{task.description}", markup=False)
        columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), text)
        self.bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self.task = self.bar.add_task("", total=1)

    def _on_training_start(self) -> None:
        self.bar.start()

    def _on_rollout_start(self) -> None:
        returns = [episode["r"] for episode in self.model.ep_info_buffer or ()]
        text = f"{self.model.num_timesteps:,} steps" + (f", training return {np.mean(returns):.3f}" if returns else "")
        self.bar.update(self.task, completed=1 - self.model._current_progress_remaining, description=text)

    def close(self) -> None:
        self.bar.stop()
