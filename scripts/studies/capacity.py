"""How does a trained agent fare with more to remember, or longer to wait, than it was trained on?"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from reconmem.scripts.console import console, parse
from reconmem.scripts.studies.tables import markdown, publish
from reconmem.scripts.studies.trials import MAIN, StudyArguments, Trial, default_task, finished
from reconmem.scripts.trained import PlayArguments, open_run, score

# task → the option that counts its items, and the options to train with. Each scene needs a tag of its own.
TASKS = {"Recognition": ("objects", ()), "CuedRecall": ("scenes", ("tags=40",))}
AGENTS = (MAIN, "lstm")
MULTIPLES = (1, 2, 4, 6, 10)  # of the items trained on


class Sweep(NamedTuple):
    task: str
    option: str
    values: tuple[int, ...]  # the first is the one trained on


Curves = dict[Sweep, dict[str, list[float]]]  # by agent, a score for each value


@dataclass(frozen=True)
class Arguments(StudyArguments):
    """Plot each agent's score against items and against delay, up to ten times the items that it trained on."""


def main(args: list[str]) -> None:
    """Plot score against items and against delay."""
    arguments = parse("study capacity", Arguments(), args)
    trials = [Trial(task, agent, env_kwargs=options) for task, (_, options) in TASKS.items() for agent in AGENTS]
    curves: Curves = defaultdict(dict)
    for trial in finished(trials, arguments):
        for sweep in sweeps(trial.task):
            console.print(f"Scoring {trial.name} against {sweep.option}")
            for value in sweep.values:
                play = PlayArguments(trial.folder(arguments), env_kwargs=[[f"{sweep.option}={value}"]])
                result = score(open_run(play), play, arguments.episodes)
                curves[sweep].setdefault(trial.agent, []).append(result.mean_return)
    publish(arguments.out.expanduser() / "capacity.md", *(table(sweep, lines) for sweep, lines in curves.items()))
    plot(curves, arguments.out.expanduser() / "capacity.png")


def sweeps(task: str) -> list[Sweep]:
    """Training has no delay, so the delay too is counted in multiples of the items."""
    option = TASKS[task][0]
    counts = tuple(getattr(default_task(task), option) * multiple for multiple in MULTIPLES)
    return [Sweep(task, option, counts), Sweep(task, "delay", (0, *counts))]


def table(sweep: Sweep, lines: dict[str, list[float]]) -> str:
    rows = ([f"`{agent}`", *(f"{each:.2f}" for each in line)] for agent, line in lines.items())
    return markdown([f"{sweep.task}: `{sweep.option}`", *map(str, sweep.values)], rows)


def plot(curves: Curves, path: Path) -> None:
    figure = Figure((9, 3.2 * len(TASKS)), layout="constrained")
    for index, (sweep, lines) in enumerate(curves.items()):
        axes = figure.add_subplot(len(TASKS), 2, index + 1, title=sweep.task, ylabel="mean return", ylim=(0, 1.03))
        for agent, line in lines.items():
            axes.plot(sweep.values, line, marker="o", label=agent, color=f"C{AGENTS.index(agent)}")
        axes.axhline(default_task(sweep.task).memoryless_return, color="grey", linestyle=":", label="memoryless")
        axes.set(xlabel=f"{sweep.option} (trained on {sweep.values[0]})", xticks=sweep.values)
        axes.legend()
    figure.savefig(path, dpi=110)
    console.print(f"Wrote {path}")
