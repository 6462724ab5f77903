"""Errors that say what is wrong, and what was meant."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, environment or file that reconmem cannot use. Commands print it as one line, with no traceback."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error that names the thing asked for and its nearest match."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0)
    return InputError(f"unknown {kind} {name!r}" + (f"; the nearest is {by_folded[nearest[0]]!r}" if nearest else ""))
