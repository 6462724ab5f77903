"""When does decoding a trace, and encoding it again, beat attending to it?"""

from dataclasses import dataclass
from typing import NamedTuple

from reconmem.errors import check_range
from reconmem.scripts.console import parse
from reconmem.scripts.studies.tables import MISSING, markdown, publish
from reconmem.scripts.studies.trials import TimedArguments, Trial, finished, measure

READS = ("decoding", "attending")  # both store the same bytes


class Condition(NamedTuple):
    options: str = ""  # of `reconmem train`
    task: str = "CuedRecall"
    decoding: str = ""  # more options, for the read that decodes


CONDITIONS = {
    "whole": Condition(),
    "narrow-top": Condition("--top-channels 3"),  # it drops details that the lower layers keep
    "unlearned": Condition("--pretrain-updates 0"),  # the encoder has never learned the classes that are asked about
    "consolidated": Condition("--consolidate-after 1 --kept-share 0.1"),
    "composed": Condition("--without working --recalled 3", "MultiView", "--imagines"),  # no one view has the answer
}


@dataclass(frozen=True)
class Arguments(TimedArguments):
    """Train for equal times, with reads that decode and reads that attend to every stored layer."""

    minutes: float = 1.5
    """Time for each run. One that is solved stops sooner."""
    seeds: int = 3
    """Seeds of each, from 0."""


def main(args: list[str]) -> None:
    """Compare reconstructing a trace with attending to it."""
    arguments = parse("study reconstruction", Arguments(), args)
    check_range("seeds", arguments.seeds, 1, 1000, whole=True)
    limits = f"{arguments.limits()} --eval-every 10000"
    trials = [
        Trial(task, f"{condition}-{read}", seed, f"{options} {own} {limits}")
        for seed in range(arguments.seeds)
        for condition, (options, task, decoding) in CONDITIONS.items()
        for read, own in zip(READS, (decoding, "--no-decodes"), strict=True)
    ]
    results = {trial: measure(trial, arguments) for trial in finished(trials, arguments)}

    def cell(agent: str) -> str:
        runs = (result for trial, result in results.items() if trial.agent == agent)
        return ", ".join(f"{run['return']:.2f} in {60 * run['minutes']:.0f} s" for run in runs) or MISSING

    rows = [[condition, *(cell(f"{condition}-{read}") for read in READS)] for condition in CONDITIONS]
    publish(arguments.out / "reconstruction.md", markdown(["Traces", *map(str.capitalize, READS)], rows))
