"""Settings that no longer exist."""

from collections.abc import Iterable

from reconmem.errors import InputError, unknown

REMOVED = {  # each with its upgrade step
    "routine": "the head is free from the first step. To keep it from an operation, name that in `without`",
    **dict.fromkeys(("skip_rate", "release_usefulness", "max_warmup_steps"), "there is no warm-up, so leave it out"),
    "head_ent_coef": "the head explores wherever outcomes still surprise. For more reads, lower `operation_cost`",
    "barrier_coef": "exploration follows what is left to learn. For more of it, raise `ent_coef`",
    "recency": "a working read has heads for both near and far, so leave it out",
    **dict.fromkeys(("follows_reads", "tallies"), "every working read can do that, so leave it out"),
}


def unknown_setting(name: str, known: Iterable[str], kind: str = "setting") -> InputError:
    """`name` may be spelled as an option."""
    step = REMOVED.get(name.removeprefix("--no-").removeprefix("--").replace("-", "_"))
    return InputError(f"{name} is no longer a setting: {step}") if step else unknown(kind, name, known)
