"""`reconmem envs`"""

import inspect
import sys
import textwrap
from dataclasses import dataclass

import gymnasium as gym

from reconmem.envs.base import MemoryTask
from reconmem.scripts.console import console, parse, run


@dataclass(frozen=True)
class Arguments:
    """List the package's environments, with their options."""


def main(args: list[str]) -> None:
    """List the package's environments."""
    parse("envs", Arguments(), args)
    for spec in gym.registry.values():
        if spec.namespace == "reconmem" and isinstance(task := gym.make(spec).unwrapped, MemoryTask):
            options = [each for each in inspect.signature(type(task)).parameters.values() if each.name != "render_mode"]
            lines = [
                str(task.__doc__).splitlines()[0],
                "Options: " + " ".join(f"{option.name}={option.default}" for option in options),
                f"Best return with no memory: {task.memoryless_return:g} of 1",
            ]
            console.print(spec.id, style="bold")
            console.print(textwrap.indent("\n".join(lines), "  "), end="\n\n")
    console.print("Any other Gymnasium environment trains too: give its id, or module:Env-v0 to import it first.")


if __name__ == "__main__":
    run(main, sys.argv[1:])
