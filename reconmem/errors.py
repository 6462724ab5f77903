"""Errors that say what is wrong, and what was meant."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

NEAR, FEW = 0.7, 12  # a share of letters that match; choices that fit on a line


class InputError(ValueError):
    """A setting, environment or file that reconmem cannot use. Commands print it as one line, with no traceback."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error that names the thing asked for, and a near match or else the choices, if they are few."""
    by_folded = {option.casefold().lstrip("-"): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold().lstrip("-"), by_folded, n=1, cutoff=NEAR)
    choices = f"; choose from {', '.join(by_folded.values())}" if 0 < len(by_folded) <= FEW else ""
    return InputError(
        f"unknown {kind} {name!r}" + (f"; the nearest is {by_folded[nearest[0]]!r}" if nearest else choices)
    )


def check_range(name: str, value: Any, low: float, high: float = math.inf, whole: bool = False) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and math.isfinite(value)):
        bounds = f"from {low:,} to {high:,}" if high < math.inf else f"of at least {low:,}"
        raise InputError(f"{name} must be a {'whole ' if whole else ''}number {bounds}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")


def check_tables(name: str, value: object) -> None:
    if not (isinstance(value, list | tuple) and all(isinstance(each, Mapping) for each in value)):
        raise InputError(f"{name} must be a list of tables of the environment's options, not {value!r}")


def check_choice(kind: str, value: Any, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise unknown(kind, value, known)
