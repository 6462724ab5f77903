"""The memories' settings. This imports no torch, so a command can read its options at once."""

from dataclasses import dataclass
from typing import Literal

from reconmem.errors import InputError, check_flag, check_range

FLOAT_BITS = 32
REFINEMENTS = 30  # passes that sharpen a photograph's reconstruction
NetworkName = Literal["resnet18", "vgg16"]
Controller = Literal["lstm", "feedforward"]  # of a Neural Turing Machine
Addressing = Literal["full", "content"]


@dataclass(frozen=True)
class Consolidation:
    """How to make old traces small (§5)."""

    kept_share: float = 1.0
    """Of each layer's units, keep those furthest from their channel's median. The rest become that median."""
    bits: int = FLOAT_BITS
    """For each unit that is kept: 2 to 8, or 32 to leave it a float."""
    distil: bool = False
    """Keep only the first layer, and encode the others from it again when they are needed."""

    def __post_init__(self) -> None:
        check_range("kept_share", self.kept_share, 1e-6, 1)
        check_range("bits", self.bits, 2, FLOAT_BITS, whole=True)
        if 8 < self.bits < FLOAT_BITS:
            raise InputError(f"bits must be from 2 to 8, or {FLOAT_BITS}, not {self.bits}")
        check_flag("distil", self.distil)


FAITHFUL = Consolidation(bits=6)
