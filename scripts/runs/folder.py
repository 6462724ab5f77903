"""A run's folder: `config.toml`, `model.zip`, `best.zip` and TensorBoard events."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from reconmem.archive import atomic_write
from reconmem.errors import InputError
from reconmem.scripts.console import console
from reconmem.scripts.runs.config import RunConfig, read_config, updated


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self.config_path = self.path / "config.toml"
        self.checkpoint_path = self.path / "model.zip"
        self.best_path = self.path / "best.zip"
        self.lock_path = self.path / ".lock"

    @classmethod
    def create_default(cls, config: RunConfig) -> RunFolder:
        """The first free one of runs/ENV-AGENT-1, -2 and so on."""
        env = re.sub(r"[^\w.-]", "_", re.split("[:/]", config.env)[-1])
        paths = (Path("runs", f"{env}-{config.agent}-{number}") for number in itertools.count(1))
        while True:
            try:
                (path := next(paths)).mkdir(parents=True)
                return cls(path)
            except FileExistsError:
                continue

    def check_unused(self) -> None:
        leftovers = {self.lock_path.name, "config.toml.partial"}  # of a run that was killed as it began
        if self.path.is_file() or {file.name for file in self.path.glob("*")} - leftovers:
            raise InputError(f"{self.path} already exists: choose another --out, or carry it on with --resume")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process from training into the folder. The lock dies with its process."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.lock_path).acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"another process is training in {self.path}") from error
        with lock:
            yield

    def write_config(self, config: RunConfig) -> None:
        with atomic_write(self.config_path) as file:
            file.write(config.to_toml().encode())

    def read_config(self) -> RunConfig:
        if not self.config_path.is_file():
            raise InputError(f"{self.path} is not a run's folder: it has no {self.config_path.name}")
        return updated(RunConfig(), read_config(self.config_path, version=1))

    def retire_best(self) -> None:
        """Keep the best agent of a task that the run has left, under the first free one of best-1.zip, -2 and so on."""
        if self.best_path.exists():
            names = (self.best_path.with_stem(f"best-{number}") for number in itertools.count(1))
            kept = self.best_path.rename(next(name for name in names if not name.exists()))
            console.print(f"The task has changed. The best agent on the earlier one is now {kept}")

    def discard(self, keep_folder: bool) -> None:
        """Remove a new run that failed before its first step."""
        with suppress(OSError):  # the run's own error matters more
            for path in (self.config_path, self.checkpoint_path, self.lock_path):
                path.unlink(missing_ok=True)
            if not keep_folder:
                self.path.rmdir()
