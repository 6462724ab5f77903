"""`reconmem eval`"""

import contextlib
import dataclasses
import sys

from rich.table import Table

from reconmem.agents.evaluation import Evaluation
from reconmem.agents.models.base import OPERATIONS
from reconmem.agents.ppo import MemoryPPO
from reconmem.errors import check_range
from reconmem.scripts.arguments.play import EvalArguments
from reconmem.scripts.console import console, parse, run, to_json
from reconmem.scripts.runs.trained import open_run, score


def main(args: list[str]) -> None:
    arguments = parse("eval", EvalArguments(), args)
    check_range("episodes", arguments.episodes, 1, 10**7, whole=True)
    if arguments.max_steps is not None:
        check_range("max_steps", arguments.max_steps, 1, whole=True)
    trained = open_run(arguments)
    with contextlib.redirect_stdout(sys.stderr):  # environments may print
        result = score(trained, arguments, arguments.episodes, arguments.max_steps)
    if arguments.json:
        print(to_json(dataclasses.asdict(result)))
    else:
        show(result, trained.model)


def show(result: Evaluation, model: MemoryPPO) -> None:
    console.print(f"Mean return   {result.mean_return:.3f} (deviation {result.std_return:.3f})")
    if result.success_rate is not None:
        console.print(f"Success rate  {result.success_rate:.3f}")
    for name, mean in result.scores.items():
        console.print(f"  {name:12}{mean:.3f}")
    cut = f", {result.cut_short:,} of them cut short by --max-steps {result.max_steps:,}" if result.cut_short else ""
    console.print(f"Episodes      {result.episodes:,} of {result.mean_length:,.1f} steps on average{cut}")
    if model.policy.agent.max_operations:
        table = Table("Operations a step", *OPERATIONS, box=None, padding=(0, 2, 0, 0))
        for phase, counts in [("all steps", result.ops_per_step), *result.ops_per_step_by_phase.items()]:
            table.add_row(phase, *(f"{count:.3f}" for count in counts.values()))
        console.print(table)


if __name__ == "__main__":
    run(main, sys.argv[1:])
