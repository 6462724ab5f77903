"""What the package's own environments have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from reconmem.errors import InputError, check_range

Player = Callable[[Any], int]
SPLITS = ("train", "test")  # of a folder of data


class MemoryTask(gym.Env[Any, Any], ABC):
    """A task that pays at most 1 an episode, and sets `info["is_success"]` at its end.

    `info["phase"]` names the part of the episode that the observation belongs to. It is for reports only.

    `reset(options={"secret": n})` draws what is to be remembered from the seed `n`, and changes nothing else.
    """

    action_names: Sequence[str]

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 - Gymnasium declares it so

    def __init__(self, render_mode: str | None) -> None:
        self.render_mode = render_mode

    @property
    @abstractmethod
    def memoryless_return(self) -> float:
        """The best mean return of a player that sees only the present observation."""

    @abstractmethod
    def render(self) -> Any:
        """The present step as pixels [row, column, RGB]."""

    @abstractmethod
    def scripted_player(self) -> Player:
        """A function from observation to action that plays one episode perfectly, from observations alone."""

    def caption(self, observation: Any) -> str:
        """The observation's words, as text."""
        return ""

    def _secret_generator(self, options: dict[str, Any] | None) -> np.random.Generator:
        return np.random.default_rng(options["secret"]) if options and "secret" in options else self.np_random


def data_folder(folder: object) -> Path:
    """In one form, so that copies of an environment can share what they read. A name may have parsed as a number."""
    return Path(str(folder)).expanduser().resolve()


def in_split[Item](items: Iterable[Item], split: str, held_out: int) -> list[Item]:
    """One in every `held_out`, from the first, is for the test."""
    return [item for index, item in enumerate(items) if (index % held_out == 0) == (split == "test")]


def check_count(name: str, value: object, low: int, high: int) -> None:
    check_range(name, value, low, high, whole=True)


def check_switch(name: str, value: object) -> None:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}")
