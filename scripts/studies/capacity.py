"""How does a trained agent fare with more to remember, or longer to wait, than it was trained on?"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from reconmem.scripts.arguments.play import PlayArguments
from reconmem.scripts.console import console, parse
from reconmem.scripts.runs.trained import open_run, score
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure
from reconmem.scripts.studies.trials import MAIN, StudyArguments, Trial, default_task, finished

AGENTS = (MAIN, "lstm")


class Sweep(NamedTuple):
    task: str
    option: str
    values: tuple[int, ...]  # the first is the one trained on


SWEEPS = (
    Sweep("Recognition", "objects", (8, 16, 32, 48, 64, 80)),
    Sweep("Recognition", "delay", (0, 8, 16, 32, 48, 64, 80)),
    Sweep("CuedRecall", "delay", (0, 4, 8, 16, 24, 40)),  # its scenes are limited by the tags that it trained on
)
Curves = dict[Sweep, dict[str, list[float]]]  # by agent, a score for each value


@dataclass(frozen=True)
class Arguments(StudyArguments):
    """Plot each agent's score against items and against delay, up to ten times the items that it trained on."""


def main(args: list[str]) -> None:
    """Plot score against items and against delay."""
    arguments = parse("study capacity", Arguments(), args)
    trials = dict.fromkeys(Trial(sweep.task, agent) for sweep in SWEEPS for agent in AGENTS)
    curves: Curves = defaultdict(dict)
    for trial in finished(trials, arguments):
        trained = open_run(PlayArguments(trial.folder(arguments)))
        for sweep in (sweep for sweep in SWEEPS if sweep.task == trial.task):
            console.print(f"Scoring {trial.name} against {sweep.option}")
            for value in sweep.values:
                varied = trained._replace(env_kwargs={**trained.env_kwargs, sweep.option: value})
                result = score(varied, PlayArguments(), arguments.episodes)
                curves[sweep].setdefault(trial.agent, []).append(result.mean_return)
    publish(arguments.out / "capacity.md", *(table(sweep, lines) for sweep, lines in curves.items()))
    plot(curves, arguments.out / "capacity.png")


def table(sweep: Sweep, lines: dict[str, list[float]]) -> str:
    rows = ([f"`{agent}`", *(f"{each:.2f}" for each in line)] for agent, line in lines.items())
    return markdown([f"{sweep.task}: `{sweep.option}`", *map(str, sweep.values)], rows)


def plot(curves: Curves, path: Path) -> None:
    sheet, panels = figure(len(SWEEPS))
    for axes, (sweep, lines) in zip(panels, curves.items(), strict=False):
        axes.set(title=sweep.task, ylabel="mean return", ylim=(0, 1.03))
        for agent, line in lines.items():
            axes.plot(sweep.values, line, marker="o", label=agent, color=f"C{AGENTS.index(agent)}")
        axes.axhline(default_task(sweep.task).memoryless_return, color="grey", linestyle=":", label="memoryless")
        axes.set(xlabel=f"{sweep.option} (trained on {sweep.values[0]})", xticks=sweep.values)
        axes.legend()
    save_figure(sheet, path)
