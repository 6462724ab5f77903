"""`reconmem envs`"""

import inspect
import sys
import textwrap
from collections.abc import Callable

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from reconmem.envs import DATA_TASKS
from reconmem.envs.tasks.base import MemoryTask
from reconmem.scripts.arguments.tools import EnvsArguments
from reconmem.scripts.console import console, parse, run
from reconmem.scripts.viewer.filmstrip import filmstrip


def main(args: list[str]) -> None:
    arguments = parse("envs", EnvsArguments(), args)
    for spec in gym.registry.values():
        if spec.namespace == "reconmem" and spec.name in DATA_TASKS:
            kind = load_env_creator(str(spec.entry_point))
            _describe(spec.id, kind, "Needs a folder of data")
        elif spec.namespace == "reconmem" and isinstance(task := gym.make(spec).unwrapped, MemoryTask):
            _describe(spec.id, type(task), f"Memoryless score: {task.memoryless_return:.3g} of 1")
            if arguments.pictures:
                arguments.pictures.mkdir(parents=True, exist_ok=True)
                filmstrip(task).save(arguments.pictures / f"{spec.name}.png")
    console.print("Any other Gymnasium environment trains too: give its id, or module:Env-v0 to import it first.")


def _describe(env_id: str, kind: Callable[..., object], last_line: str) -> None:
    options = [each for each in inspect.signature(kind).parameters.values() if each.name != "render_mode"]
    written = (f"{each.name}={'PATH' if each.default is each.empty else each.default}" for each in options)
    lines = [str(kind.__doc__).splitlines()[0], "Options: " + " ".join(written), last_line]
    console.print(env_id, style="bold")
    console.print(textwrap.indent("\n".join(lines), "  "), end="\n\n")


if __name__ == "__main__":
    run(main, sys.argv[1:])
