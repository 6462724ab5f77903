"""A run's curves, for TensorBoard and as tables. A resumed run drops what was logged after its checkpoint."""

import csv
import dataclasses
import json
import textwrap
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import CSVOutputFormat, HParam, JSONOutputFormat, KVWriter, TensorBoardOutputFormat
from torch.utils.tensorboard import SummaryWriter

from reconmem.errors import InputError
from reconmem.scripts.runs.config import RunConfig, flattened

STEP = "time/total_timesteps"
Values = dict[str, Any]
Excluded = dict[str, tuple[str, ...]]


class RunLogs(KVWriter):
    """It holds back what is logged until `release`, so a run whose settings fail leaves its folder as it was."""

    def __init__(self, folder: Path, config: RunConfig, step: int) -> None:
        self.folder, self.config, self.step = folder, config, step
        self.held: list[tuple[Values, Excluded, int]] = []
        self.writers: list[KVWriter] = []
        self.is_released = False

    def release(self) -> None:
        self.is_released = True
        while self.held:
            self.write(*self.held.pop(0))

    def write(self, key_values: Values, key_excluded: Excluded, step: int = 0) -> None:
        if not self.is_released:
            self.held.append((dict(key_values), dict(key_excluded), step))
            return
        if not self.writers:
            tables = (_table(self.folder / f"progress.{kind}", self.step) for kind in dict.fromkeys(self.config.log))
            self.writers = [Events(self.folder, self.config, self.step), *tables]
        for writer in self.writers:
            writer.write({**key_values, STEP: step}, {**key_excluded, STEP: ("tensorboard",)}, step)

    def close(self) -> None:
        while self.writers:
            self.writers.pop().close()


class Events(TensorBoardOutputFormat):
    """They begin with the configuration, as text and as hyper-parameters."""

    def __init__(self, folder: Path, config: RunConfig, step: int) -> None:
        self.writer, self._is_closed = SummaryWriter(str(folder), purge_step=step + 1), False
        settings = {
            name: value if isinstance(value, bool | int | float | str) else str(value)
            for name, value in flattened(dataclasses.asdict(config)).items()
        }
        self.writer.add_text("config", textwrap.indent(config.to_toml(), "    "), step)  # a block of code is not markup
        metrics = dict.fromkeys(("eval/mean_reward", "rollout/ep_rew_mean", "time/fps"), 0.0)
        self.write({"hparams": HParam(settings, metrics)}, {"hparams": ()}, step)


def _table(path: Path, step: int) -> KVWriter:
    """Stable-Baselines3's writers begin an empty file, so the rows up to `step` are written again."""
    partial, rows = path.with_name(f"{path.name}.partial"), _rows(path) if path.exists() else []
    writer = (CSVOutputFormat if path.suffix == ".csv" else JSONOutputFormat)(str(partial))
    for row in rows:
        if row.get(STEP, step + 1) <= step:
            writer.write(row, dict.fromkeys(row, ()))
    partial.replace(path)
    return writer


def _rows(path: Path) -> list[Values]:
    """A killed run may have left its last line unfinished."""
    lines = path.read_text("utf-8-sig").split("\n")[:-1]
    try:
        if path.suffix == ".json":
            return [json.loads(line) for line in lines if line.strip()]
        return [{name: _number(text) for name, text in row.items() if text} for row in csv.DictReader(lines)]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}): move it away to carry on") from error


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)
