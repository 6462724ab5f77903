"""What the package's own environments have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any

import gymnasium as gym

from reconmem.errors import InputError

Player = Callable[[Any], int]


class MemoryTask(gym.Env[Any, Any], ABC):
    """A task that pays at most 1 an episode, and sets `info["is_success"]` at its end.

    `info["phase"]` names the part of the episode that the observation belongs to. It is for reports only.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 - Gymnasium declares it so

    def __init__(self, render_mode: str | None) -> None:
        self.render_mode = render_mode

    @property
    @abstractmethod
    def memoryless_return(self) -> float:
        """The best mean return of a player that sees only the present observation."""

    @abstractmethod
    def scripted_player(self) -> Player:
        """A function from observation to action that plays one episode perfectly, from observations alone."""


def check_count(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
