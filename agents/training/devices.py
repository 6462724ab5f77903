"""Find the device to run on, and keep a CPU at full speed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from reconmem.agents.policy import MemoryPolicy
from reconmem.errors import InputError

DEVICES = ("cpu", "cuda")
# Past either of these, a GPU trains faster than one core.
MANY_WEIGHTS, MANY_UNITS = 500_000, 5000  # in the whole network; in the encoder's trace


def find_device(name: torch.device | str) -> torch.device:
    """Unlike Stable-Baselines3, never fall back to the CPU when a GPU was asked for."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        if torch.device(name).type in DEVICES:
            return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"cannot use device {name!r}: {str(error).splitlines()[0]}") from error
    raise InputError(f"cannot use device {str(name)!r}: reconmem runs on {' and '.join(DEVICES)}")


def fastest_device(policy: MemoryPolicy) -> torch.device:
    """A small network leaves a GPU waiting for Python."""
    weights, units = sum(each.numel() for each in policy.parameters()), sum(policy.agent.encoder.unit_counts)
    return find_device("auto" if weights >= MANY_WEIGHTS or units >= MANY_UNITS else "cpu")


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """A sharp read leaves weights so small that a CPU takes many times as long to multiply them."""
    was_flushing = not torch.tensor(1e-40) * 1
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
