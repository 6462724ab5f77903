"""Which tasks does the agent solve, and which operation does each one need?"""

from collections import defaultdict
from dataclasses import dataclass
from statistics import mean
from typing import Any, get_args

from reconmem.agents.settings.network import Read
from reconmem.errors import check_range
from reconmem.scripts.console import parse
from reconmem.scripts.studies.tables import MISSING, markdown, publish
from reconmem.scripts.studies.trials import MAIN, StudyArguments, Trial, cost, default_task, finished, measure

TASKS = ("CuedRecall", "TMaze", "Recognition", "SceneQuestions", "FlashPreview", "MultiView", "Chase", "CuedSearch")
RETRAINED = (
    Trial("CuedSearch", "without-look"),
    Trial("Recognition", "without-working"),
    Trial("CuedRecall", "without-reconstructive"),
    Trial("CuedRecall", "attention"),
)
Results = dict[tuple[str, str], list[dict[str, Any]]]  # (task, agent) → one result for each seed


@dataclass(frozen=True)
class Arguments(StudyArguments):
    """Train the agent and its rivals on every task, and tabulate their scores and the agent's lesions."""

    seeds: int = 3
    """Seeds of `reconstructive`, from 0. Each rival has seed 0."""


def main(args: list[str]) -> None:
    """Score the agent, its lesions and its rivals on every task."""
    arguments = parse("study tasks", Arguments(), args)
    check_range("seeds", arguments.seeds, 1, 1000, whole=True)
    trials = [Trial(task, MAIN, seed) for seed in range(arguments.seeds) for task in TASKS]
    trials += [*(Trial(task, "lstm") for task in TASKS), *RETRAINED]
    results: Results = defaultdict(list)
    for trial in finished(trials, arguments):
        results[trial.task, trial.agent].append(measure(trial, arguments))
    publish(arguments.out / "tasks.md", scores(results), retrained(results), details(results))


def scores(results: Results) -> str:
    rows = []
    for task in TASKS:
        floor, runs = default_task(task).memoryless_return, results[task, MAIN]
        lesions = [_mean([run["lesions"][name] for run in runs]) for name in get_args(Read)]
        closed = f"{(mean(run['return'] for run in runs) - floor) / (1 - floor):.0%}" if runs else MISSING
        rows.append([task, f"{floor:.2f}", _each(results[task, "lstm"]), _each(runs), closed, *lesions])
    lesioned = [f"No {name}" for name in get_args(Read)]
    return markdown(["Task", "Memoryless", "`lstm`", f"`{MAIN}`", "Distance closed", *lesioned], rows)


def retrained(results: Results) -> str:
    rows = [
        [task, f"`{agent}`", _each(results[task, agent]), _cost(results[task, agent]), _each(results[task, MAIN])]
        for task, agent, *_ in RETRAINED
    ]
    return markdown(["Task", "Rival", "Its score", "Its training", f"`{MAIN}`"], rows)


def details(results: Results) -> str:
    rows = []
    for task in TASKS:
        runs = results[task, MAIN]
        names = runs[0]["kinds"] if runs else ()
        kinds = ", ".join(
            f"{name} {_mean([run['kinds'][name] for run in runs if name in run['kinds']])}" for name in names
        )
        rows.append(
            [task, _cost(results[task, "lstm"]), _cost(runs), _mean([run["operations"] for run in runs]), kinds]
        )
    return markdown(
        ["Task", "Training of `lstm`", f"Of `{MAIN}`", "Its operations a step", "By kind of question"], rows
    )


def _each(runs: list[dict[str, Any]]) -> str:
    return ", ".join(f"{run['return']:.2f}" for run in runs) or MISSING


def _mean(values: list[float]) -> str:
    return f"{mean(values):.2f}" if values else MISSING


def _cost(runs: list[dict[str, Any]]) -> str:
    """Of the longest run."""
    longest = max(runs, key=lambda run: run["minutes"], default=None)
    return cost(longest) if longest else MISSING
