"""The training runs behind a study. They are ordinary run folders, which studies share and carry on."""

import fnmatch
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

import filelock
import gymnasium as gym

from reconmem.agents.settings.network import Read
from reconmem.archive import atomic_write
from reconmem.envs.tasks.base import MemoryTask
from reconmem.errors import InputError, check_range
from reconmem.scripts import train
from reconmem.scripts.arguments.play import PlayArguments
from reconmem.scripts.console import console, one_line
from reconmem.scripts.runs.config import read_config
from reconmem.scripts.runs.folder import RunFolder
from reconmem.scripts.runs.trained import open_run, score

MAIN = "reconstructive"
RIVALS = {  # options of `reconmem train`
    "lstm": "--agent lstm --n-envs 64 --gradient-window {window} --batch-size {batch}",
    "without-look": "--without look",
    "without-working": "--without working --reconstructive-capacity 32",
    "without-reconstructive": "--without reconstructive",
    "attention": "--no-decodes",
}
RIVALS_SOLVED_AT = 0.98


@dataclass(frozen=True)
class StudyArguments:
    out: Path = Path("runs/study")
    """The folder for the runs and the results. Finished runs in it are reused, and unfinished ones carried on."""
    only: str = "*"
    """Train only the runs whose names match this pattern, such as 'Chase-*'."""
    rival_minutes: float = 3.0
    """Time for each agent other than `reconstructive`, which runs to its end."""
    episodes: int = 500
    """Episodes in each score."""
    config: Path | None = None
    """A TOML file of settings for every run."""

    def __post_init__(self) -> None:
        check_range("rival_minutes", self.rival_minutes, 0.001)
        check_range("episodes", self.episodes, 1, 10**7, whole=True)

    def target(self) -> str:
        """As an option of `reconmem train`. A run without evaluations cannot stop at one."""
        is_evaluated = not self.config or read_config(self.config).get("eval_episodes") != 0
        return f"--solved-at {RIVALS_SOLVED_AT}" if is_evaluated else ""


@dataclass(frozen=True)
class TimedArguments(StudyArguments):
    minutes: float = 5.0
    """Time for each run. One that is solved stops sooner."""

    def limits(self) -> str:
        """As options of `reconmem train`."""
        check_range("minutes", self.minutes, 0.001)
        return f"--minutes {self.minutes} {self.target()}"


class Trial(NamedTuple):
    task: str  # such as "Chase"
    agent: str  # MAIN, one of RIVALS, or a name for `options`
    seed: int = 0
    options: str = ""  # of `reconmem train`

    @property
    def name(self) -> str:
        return f"{self.task}-{self.agent}-{self.seed}"

    def folder(self, arguments: StudyArguments) -> Path:
        return arguments.out.expanduser() / self.name


def env_id(task: str) -> str:
    return f"reconmem/{task}-v0"


def default_task(task: str) -> MemoryTask:
    env = gym.make(env_id(task)).unwrapped
    assert isinstance(env, MemoryTask)
    return env


def finished(trials: Iterable[Trial], arguments: StudyArguments) -> Iterator[Trial]:
    """Train those of `trials` that need it, and yield each that is finished.

    A trial that another process is training is passed over, so several copies of a study share its work. One
    that fails does not hold up the others: its error is raised once they have trained.
    """
    named = {trial.name: trial for trial in trials}
    errors = []
    for trial in map(named.__getitem__, matching(list(named), arguments.only)):
        try:
            run_once(trial.folder(arguments), functools.partial(_train, trial, arguments))
        except Exception as error:
            console.print(f"{trial.name} failed: {one_line(error)}")
            errors.append(error)
    if errors:
        raise errors[0]
    yield from (trial for trial in named.values() if (trial.folder(arguments) / "finished").exists())


def matching(names: list[str], only: str) -> list[str]:
    chosen = [name for name in names if fnmatch.fnmatchcase(name, only)]
    if not chosen:
        raise InputError(f"--only {only!r} matches none of this study's runs, such as {names[0]}")
    return chosen


def run_once(folder: Path, work: Callable[[], None]) -> None:
    """Unless `folder` is finished, or another process is at work in it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock")).acquire(blocking=False)
    except filelock.Timeout:
        return
    with lock:
        if not (folder / "finished").exists():
            work()
            (folder / "finished").touch()


def measure(trial: Trial, arguments: StudyArguments) -> dict[str, Any]:
    """Kept in the run's folder, for as long as its checkpoint stays the same."""
    folder, episodes = trial.folder(arguments), arguments.episodes
    kept, stamp = folder / "scores.json", [episodes, (folder / "model.zip").stat().st_mtime_ns]
    if kept.exists() and (result := json.loads(kept.read_text()))["stamp"] == stamp:
        return result
    trained = open_run(PlayArguments(folder))
    whole = score(trained, PlayArguments(), episodes)
    lesions = get_args(Read) if trial.agent == MAIN else ()
    result = {
        "stamp": stamp,
        "return": whole.mean_return,
        "kinds": whole.scores,
        "operations": whole.reads_per_step,
        "lesions": {name: score(trained, PlayArguments(lesion=[[name]]), episodes).mean_return for name in lesions},
        "steps": trained.model.num_timesteps,
        "minutes": trained.model.seconds / 60,
    }
    with atomic_write(kept) as file:
        file.write(json.dumps(result).encode())
    return result


def cost(result: dict[str, Any]) -> str:
    """Of the training behind what `measure` returned."""
    return f"{result['steps'] / 1000:,.0f}k steps, {result['minutes']:.1f} min"


def _train(trial: Trial, arguments: StudyArguments) -> None:
    if not train.start(_options(trial, arguments)):
        raise KeyboardInterrupt


def _options(trial: Trial, arguments: StudyArguments) -> list[str]:
    folder = trial.folder(arguments)
    options = [env_id(trial.task), "--out", str(folder), "--seed", str(trial.seed)]
    if RunFolder(folder).config_path.exists():
        return [*options, "--resume"]
    options += trial.options.split()
    if trial.agent in RIVALS:
        window = max(16, 2 * _episode_length(trial.task))  # an LSTM learns only as far back as its gradient flows
        options += RIVALS[trial.agent].format(window=window, batch=16 * window).split()
        options += ["--minutes", str(arguments.rival_minutes), *arguments.target().split()]
    return [*options, "--config", str(arguments.config)] if arguments.config else options


def _episode_length(task: str) -> int:
    with closing(default_task(task)) as env:
        env.reset(seed=0)
        return next(steps for steps in itertools.count(1) if env.step(0)[2])
