"""Replicate the experiments in Etienne's "Neural Turing Machines: an 'artificial' working memory?" (2018)."""

import dataclasses
import functools
import itertools
import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from reconmem.envs.sequences import associative_recall, copy, repeat_copy
from reconmem.errors import check_range
from reconmem.memory.ntm.machine import NTM1_SMOOTHING
from reconmem.scripts.console import parse
from reconmem.scripts.studies import ntm_plots, supervised
from reconmem.scripts.studies.supervised import Experiment, Results, Task
from reconmem.scripts.studies.tables import MISSING, markdown, publish
from reconmem.scripts.studies.trials import matching, run_once


def sizes(*spans: Any) -> list[tuple[int, ...]]:
    return list(itertools.product(*spans))


COPY = Task(copy, 8, sizes(range(1, 21)), sizes([20, 30, 50, 80, 120]))
REPEAT_COPY = Task(repeat_copy, 8, sizes(range(1, 6), range(1, 6)), [(5, 5), (10, 5), (20, 5), (5, 7), (5, 10)])
RECALL = Task(associative_recall, 6, sizes(range(2, 7)), sizes([6, 8, 12, 15, 20]))
HEADLINE = {
    "copy": Experiment(COPY, 160_000),
    "repeat-copy": Experiment(REPEAT_COPY, 128_000, {"rows": 64}, "muon", batch=32),
    "associative-recall": Experiment(
        RECALL, 128_000, {"rows": 64, "controller": "feedforward", "stride_bias": 0}, "muon", batch=32
    ),
}

SHORT_COPY = Task(copy, 8, sizes(range(1, 11)), sizes([10, 20, 30, 50]))
BUDGET = 96_000
NTM1 = {"smoothing": NTM1_SMOOTHING}


def compared(network: dict[str, Any] | None, **changes: Any) -> Experiment:
    return Experiment(SHORT_COPY, BUDGET, None if network is None else {"rows": 64, **network}, **changes)


COMPARED = {
    "ntm": compared({}),
    "ntm1": compared(NTM1),
    "ntm-content": compared({"addressing": "content"}),
    "ntm1-content": compared({"addressing": "content", **NTM1}),
    "ntm-feedforward": compared({"controller": "feedforward"}),
    "ntm1-feedforward": compared({"controller": "feedforward", **NTM1}),
    "lstm": compared(None),
    "ntm-20-rows": compared({"rows": 20}),
    "ntm-adam-1e-4": compared({}, learning_rate=1e-4),
    "ntm-rmsprop-1e-4": compared({}, optimiser="rmsprop", learning_rate=1e-4),
    "ntm-unreset": compared({}, resets_memory=False),
}
CLEARLY = 1.25  # times as many sequences is slower
FAILING = 0.01  # of the bits wrong


@dataclass(frozen=True)
class Arguments:
    """Train NTMs on copy, repeat copy and associative recall, and test the article's claims on short copies."""

    out: Path = Path("runs/study")
    """The folder for the runs and the results. Finished runs in it are reused."""
    only: str = "*"
    """Train only the runs whose names match this pattern, such as 'copy-*'."""
    seeds: int = 3
    sequences: int | None = None
    """Limit every run to this many, in place of its own budget."""


def main(args: list[str]) -> None:
    """Train Neural Turing Machines with supervision, and test an article's claims."""
    arguments = parse("study ntm", Arguments(), args)
    check_range("seeds", arguments.seeds, 1, 1000, whole=True)
    experiments, out = HEADLINE | COMPARED, arguments.out.expanduser()
    if arguments.sequences is not None:
        check_range("sequences", arguments.sequences, 1, whole=True)
        experiments = {
            name: dataclasses.replace(each, sequences=arguments.sequences) for name, each in experiments.items()
        }
    torch.set_num_threads(1)
    runs = {f"{name}-{seed}": (name, seed) for name in experiments for seed in range(arguments.seeds)}
    for run in matching(list(runs), arguments.only):
        name, seed = runs[run]
        run_once(out / "ntm" / run, functools.partial(supervised.train, experiments[name], seed, out / "ntm" / run))

    results: Results = defaultdict(list)
    for run, (name, _) in runs.items():
        if (out / "ntm" / run / "finished").exists():
            results[name].append({**json.loads((out / "ntm" / run / "result.json").read_text()), "run": run})
    tables = [table({name: experiment}, results) for name, experiment in HEADLINE.items()]
    publish(out / "ntm.md", *tables, table(COMPARED, results), claims(results))
    ntm_plots.plot_learning(HEADLINE, COMPARED, results, out / "ntm-learning.png")
    ntm_plots.plot_lengths({"copy": HEADLINE["copy"], **COMPARED}, results, out / "ntm-lengths.png")
    if trained := {out / "ntm" / results[name][0]["run"]: each for name, each in HEADLINE.items() if results[name]}:
        ntm_plots.plot_heads(trained, out / "ntm-heads.png")


def table(experiments: dict[str, Experiment], results: Results) -> str:
    """Each cell lists the seeds."""
    beyond, rows = next(iter(experiments.values())).task.beyond[1:], []
    for name in experiments:
        cells = [
            [
                f"{run['sequences'] / 1000:.1f}k" if run["converged"] else "never",
                f"{run['seconds']:.0f}",
                f"{run['wrong_bits']:.2f}",
                *(f"{100 * share:.1f}" for share in run["beyond"][1:]),
            ]
            for run in results[name]
        ]
        rows.append([name, *([", ".join(each) for each in zip(*cells, strict=True)] or [MISSING] * (3 + len(beyond)))])
    larger = (f"% wrong at {'×'.join(map(str, size))}" for size in beyond)
    return markdown(["Run", "Sequences to converge", "Seconds", "Wrong bits a sequence", *larger], rows)


def claims(results: Results) -> str:
    """Each is judged on the median seed."""

    def needs(name: str) -> float:
        return median(run["sequences"] if run["converged"] else math.inf for run in results[name])

    def converges(name: str) -> bool:
        return needs(name) < math.inf

    def slower(name: str, other: str) -> bool:
        return needs(name) > CLEARLY * needs(other)

    def fails(name: str, length: int = 50) -> bool:
        return median(run["beyond"][SHORT_COPY.beyond.index((length,))] for run in results[name]) > FAILING

    if not all(results[name] for name in COMPARED):
        return "The article's claims are judged once every comparison has run."
    verdicts = {
        "With full addressing and an LSTM, both converge, and NTM1 is no faster": (
            converges("ntm") and converges("ntm1") and not slower("ntm", "ntm1")
        ),
        "There, NTM1 fails on long sequences and the NTM does not": fails("ntm1") and not fails("ntm"),
        "Addressing by content alone is slower": slower("ntm-content", "ntm") and slower("ntm1-content", "ntm1"),
        "A feed-forward controller fails on long sequences": fails("ntm-feedforward") and fails("ntm1-feedforward"),
        "With a feed-forward controller, NTM1 is slower than the NTM": slower("ntm1-feedforward", "ntm-feedforward"),
        "Both converge sooner than an LSTM, and generalise where it does not": (
            all(slower("lstm", name) and not fails(name, 30) for name in ("ntm", "ntm1")) and fails("lstm", 30)
        ),
        "20 rows converge, but fail at lengths 30 and 50": (
            converges("ntm-20-rows") and fails("ntm-20-rows", 30) and fails("ntm-20-rows")
        ),
        "At 1e-4, RMSProp converges and Adam does not": converges("ntm-rmsprop-1e-4")
        and not converges("ntm-adam-1e-4"),
        "It does not converge unless the memory is reset between sequences": converges("ntm")
        and not converges("ntm-unreset"),
    }
    rows = ([claim, "confirmed" if holds else "not confirmed"] for claim, holds in verdicts.items())
    return markdown(["The article's claim", "Here"], rows)
