"""A run's environment and wrappers: make them from their names, and say which names a file may give by itself."""

import functools
import importlib.util
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from reconmem.envs.maker import EnvMaker, Wrapper, import_module, search_working_directory
from reconmem.errors import InputError, unknown
from reconmem.scripts.runs.config import WrapperEntry

TRUSTED_PACKAGES = ("reconmem", "minigrid", "popgym", "gymnasium")
TRUSTED_WRAPPERS = (
    *("gymnasium.wrappers", "minigrid.wrappers", "popgym.wrappers"),
    *("stable_baselines3.common.atari_wrappers", "stable_baselines3.common.monitor"),
)


def maker(env_id: str, wrappers: Sequence[WrapperEntry]) -> EnvMaker:
    return EnvMaker.of(env_id, [_wrapper(*_split(entry)) for entry in wrappers])


def chosen_wrappers(names: Sequence[str] | None, filed: Sequence[WrapperEntry]) -> list[WrapperEntry]:
    """The `names` from the command line, each with any keywords that it has in a file. Without them, the file's."""
    if names is None:
        for name, _ in map(_split, filed):
            module = name.rpartition(".")[0]
            if not (
                f"{module}.".startswith(tuple(f"{each}." for each in TRUSTED_WRAPPERS))
                or _is_local(module.partition(".")[0])
            ):
                raise InputError(
                    f"the wrapper {name} is not in the working directory or a known library: "
                    "if you trust it, name all of the wrappers with --wrappers"
                )
        return list(filed)
    unused, chosen = list(filed), []
    for name in names:
        index = next((index for index, entry in enumerate(unused) if _split(entry)[0] == name), None)
        chosen.append(name if index is None else unused.pop(index))
    return chosen


def _split(entry: WrapperEntry) -> tuple[str, dict[str, Any]]:
    return (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))


def _wrapper(name: str, keywords: dict[str, Any]) -> Wrapper:
    module_name, _, class_name = name.rpartition(".")
    if not (module_name and all(part.isidentifier() for part in name.split("."))):
        raise InputError(f"a wrapper is named as module.Class, such as gymnasium.wrappers.TimeLimit, not {name!r}")
    module = import_module(module_name, f"wrapper {name!r}")
    if not hasattr(module, class_name):
        raise unknown(f"wrapper in {module_name}", class_name, dir(module))
    kind = getattr(module, class_name)
    if not (isinstance(kind, type) and issubclass(kind, gym.Wrapper)):
        raise InputError(f"{name} is not a subclass of gymnasium.Wrapper")
    try:
        inspect.signature(kind).bind(None, **keywords)
    except TypeError as error:
        raise InputError(f"the wrapper {name} cannot take its keywords from the configuration: {error}") from error
    return functools.partial(kind, **keywords)


def trusted(env_id: str) -> str:
    """Pass an id that came from a file only if importing its module is what the user expects."""
    module = env_id.rpartition(":")[0]
    package, _, inner = module.partition(".")
    if not module or (package in TRUSTED_PACKAGES and inner.partition(".")[0] in ("", "envs")) or _is_local(package):
        return env_id
    raise InputError(
        f"the run's environment {env_id!r} needs a module that is not in the working directory: "
        "if you trust it, name it with --env"
    )


def _is_local(package: str) -> bool:
    """Whether the import would find the working directory's own file or folder, and not a namesake."""
    search_working_directory()
    spec = importlib.util.find_spec(package) if package.replace("-", "_").isidentifier() else None
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return bool(places) and all(Path(place).is_absolute() and Path(place).parent == Path.cwd() for place in places)
