"""`reconmem envs`"""

import inspect
import sys
import textwrap

import gymnasium as gym

from reconmem.envs.tasks.base import MemoryTask
from reconmem.scripts.arguments.tools import EnvsArguments
from reconmem.scripts.console import console, parse, run
from reconmem.scripts.viewer.filmstrip import filmstrip


def main(args: list[str]) -> None:
    arguments = parse("envs", EnvsArguments(), args)
    for spec in gym.registry.values():
        if spec.namespace == "reconmem" and isinstance(task := gym.make(spec).unwrapped, MemoryTask):
            options = [each for each in inspect.signature(type(task)).parameters.values() if each.name != "render_mode"]
            lines = [
                str(task.__doc__).splitlines()[0],
                "Options: " + " ".join(f"{option.name}={option.default}" for option in options),
                f"Memoryless score: {task.memoryless_return:.3g} of 1",
            ]
            console.print(spec.id, style="bold")
            console.print(textwrap.indent("\n".join(lines), "  "), end="\n\n")
            if arguments.pictures:
                arguments.pictures.mkdir(parents=True, exist_ok=True)
                filmstrip(task).save(arguments.pictures / f"{spec.name}.png")
    console.print("Any other Gymnasium environment trains too: give its id, or module:Env-v0 to import it first.")


if __name__ == "__main__":
    run(main, sys.argv[1:])
