"""What `reconmem train` does around the training loop."""

import signal
import time
from typing import Any

import numpy as np
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat
from torch.utils.tensorboard import SummaryWriter

from reconmem.agents.ppo import MemoryPPO
from reconmem.scripts.console import console
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.folder import RunFolder

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class ContinuedEvents(TensorBoardOutputFormat):
    """Drops whatever a killed run logged after its last checkpoint, so the curve carries on without a loop.

    It holds back what is logged until `release`.
    """

    def __init__(self, folder: RunFolder, step: int) -> None:
        self.folder, self.step = folder, step
        self.held: list[tuple[dict[str, Any], dict[str, tuple[str, ...]], int]] = []
        self.is_released = self._is_closed = False

    def release(self) -> None:
        self.is_released = True
        while self.held:
            self.write(*self.held.pop(0))

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        if not self.is_released:
            self.held.append((dict(key_values), dict(key_excluded), step))
            return
        if not hasattr(self, "writer"):
            self.writer = SummaryWriter(str(self.folder.path), purge_step=self.step + 1)
        super().write(key_values, key_excluded, step)

    def close(self) -> None:
        if hasattr(self, "writer"):
            super().close()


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
        self.events = ContinuedEvents(folder, model.num_timesteps)
        self.first_step = model.num_timesteps
        self.due = time.monotonic() + config.checkpoint_seconds if model.num_timesteps else 0.0
        self.is_env_untried = bool(saved and (saved.env_kwargs, saved.easier) != (config.env_kwargs, config.easier))
        self.is_adopted = self.interrupted = False
        self._handlers: dict[signal.Signals, Any] = {}

    def adopt_config(self) -> None:
        if not self.is_adopted:
            if self.saved and self.saved.env_kwargs != self.config.env_kwargs:
                self.folder.retire_best()
            self.folder.write_config(self.config)
            self.events.release()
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
