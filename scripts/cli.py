"""The `reconmem` command."""

import sys

from reconmem.errors import unknown
from reconmem.scripts import check, envs, evaluate, train
from reconmem.scripts.console import run

COMMANDS = {"train": train.main, "eval": evaluate.main, "check": check.main, "envs": envs.main}


def dispatch(args: list[str]) -> None:
    if not args or args[0] in ("-h", "--help"):
        print("usage: reconmem COMMAND [--help]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:7}{command.__doc__}")
    elif args[0] in COMMANDS:
        COMMANDS[args[0]](args[1:])
    else:
        raise unknown("command", args[0], COMMANDS)


def main() -> None:
    run(dispatch, sys.argv[1:])


if __name__ == "__main__":
    main()
