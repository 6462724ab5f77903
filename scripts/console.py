"""What the commands share: reading arguments, printing, and failing in one line."""

import ast
import dataclasses
import importlib.util
import itertools
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any

import gymnasium as gym
import tyro
from rich.console import Console

from reconmem.agents.settings.removed import unknown_setting
from reconmem.errors import InputError, unknown

Command = Callable[[list[str]], object]
Repeatable = Annotated[list[list[str]], tyro.conf.UseAppendAction]  # `--option a b` and `--option a --option b` alike
WrapperNames = Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="MODULE.CLASS ...")]

ENVIRONMENT_CALLERS = ("gymnasium.", "reconmem.envs.")
NO_USERS_PACKAGES = {"reconmem", "gymnasium", "stable_baselines3", *sys.stdlib_module_names}

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)  # users' text stays text


def run(command: Command, args: list[str]) -> None:
    try:
        command(args)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if needs_traceback(error):
            raise
        sys.exit(f"reconmem: {one_line(error)}")


def needs_traceback(error: Exception) -> bool:
    """Whether it is a fault in code, likely the user's environment, and not in what the command was given."""
    if isinstance(error, InputError):
        return False
    return not isinstance(error, OSError | FloatingPointError | gym.error.Error) or _is_from_users_environment(error)


def _is_from_users_environment(error: Exception) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    called = itertools.dropwhile(lambda module: not module.startswith(ENVIRONMENT_CALLERS), modules)
    outside_our_tasks = itertools.takewhile(lambda module: not module.startswith("reconmem.envs.tasks."), called)
    return any(module.partition(".")[0] not in NO_USERS_PACKAGES for module in outside_our_tasks)


def require(module: str, extra: str) -> None:
    if not importlib.util.find_spec(module):
        raise InputError(f"{module} is not installed: install reconmem with its {extra!r} extra")


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def choose(program: str, noun: str, commands: Mapping[str, Command], args: list[str]) -> None:
    """Run the one of `commands` that `args` begin with."""
    if not args or args[0] in ("-h", "--help"):
        print(f"usage: {program} {noun.upper()} [--help]\n")
        for name, command in commands.items():
            print(f"  {name:15}{command.__doc__}")
    elif args[0] in commands:
        commands[args[0]](args[1:])
    else:
        raise unknown(noun, args[0], commands)


def parse[Arguments](name: str, default: Arguments, args: list[str]) -> Arguments:
    """The fields of the dataclass `default`, and of those nested in it, are the options."""
    known = ["--help", *_options(default)]
    for arg in args:
        option = arg.partition("=")[0]
        if option.startswith("--") and option.replace("_", "-") not in known:
            raise unknown_setting(option, known, "option")
    config = (tyro.conf.OmitArgPrefixes, tyro.conf.HelptextFromCommentsOff)
    with _constructors:
        parsed, extra = tyro.cli(
            type(default), prog=f"reconmem {name}", args=args, default=default, config=config, return_unknown_args=True
        )
    if extra:
        raise unknown("option", extra[0], known)
    return parsed


_constructors = tyro.constructors.ConstructorRegistry()


@_constructors.primitive_rule
def _whole_numbers(info: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec[int] | None:
    if info.type is not int:
        return None
    return tyro.constructors.PrimitiveConstructorSpec(
        1, "INT", lambda args: _whole_number(args[0]), lambda value: isinstance(value, int), lambda value: [str(value)]
    )


def _whole_number(text: str) -> int:
    """Takes `1e6` too."""
    if not float(text).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(text) if text.isdecimal() else int(float(text))


def _options(arguments: Any) -> Iterator[str]:
    for field in dataclasses.fields(arguments):
        value, name = getattr(arguments, field.name), field.name.replace("_", "-")
        if dataclasses.is_dataclass(value):
            yield from _options(value)
        else:
            yield from (f"--{name}", f"--no-{name}") if isinstance(value, bool) else (f"--{name}",)


def parse_env_kwargs(groups: Iterable[list[str]]) -> dict[str, Any]:
    """`name=value` pairs."""
    options = {}
    for pair in (pair for group in groups for pair in group):
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (equals and name.isidentifier()):
            raise InputError(f"--env-kwargs takes name=value pairs, not {pair!r}")
        options[name] = parse_value(text)
    return options


def parse_value(text: str) -> Any:
    """True, false, a Python literal or, failing those, text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except ValueError, SyntaxError:
        return text
