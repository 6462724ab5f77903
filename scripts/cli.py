"""The `reconmem` command. It reads the arguments first, and only then imports the command, which takes seconds."""

import importlib
import sys

from reconmem.scripts.arguments import bench, play, recall, tools, train
from reconmem.scripts.console import Command, choose, parse, run


def _command(module: str, summary: str, check: Command) -> Command:
    def command(args: list[str]) -> None:
        check(args)
        importlib.import_module(f"reconmem.scripts.{module}").main(args)

    command.__doc__ = summary
    return command


def _parser(name: str, arguments: type) -> Command:
    return lambda args: parse(name, arguments(), args)


COMMANDS = {
    "train": _command("train", "Train an agent.", train.parse_train),
    "eval": _command("evaluate", "Score a trained agent.", _parser("eval", play.EvalArguments)),
    "watch": _command("watch", "Record an agent at work, as a page and a GIF.", _parser("watch", play.WatchArguments)),
    "export": _command("export", "Write a trained policy as ONNX.", _parser("export", play.ExportArguments)),
    "recall": _command("recall", "Store photographs, and recall parts of them.", _parser("recall", recall.Arguments)),
    "bench": _command("bench", "Compare agents, settings and RecurrentPPO.", _parser("bench", bench.Arguments)),
    "study": _command("study", "Run an experiment, and write its table or plot.", lambda args: None),
    "check": _command("check", "Check an environment before training on it.", _parser("check", tools.CheckArguments)),
    "envs": _command("envs", "List the package's environments.", _parser("envs", tools.EnvsArguments)),
}


def dispatch(args: list[str]) -> None:
    choose("reconmem", "command", COMMANDS, args)


def main() -> None:
    run(dispatch, sys.argv[1:])


if __name__ == "__main__":
    main()
