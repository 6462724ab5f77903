"""Watch a clip of Chase, then say in a sentence what happened (§3)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from reconmem.envs.tasks.base import Player
from reconmem.envs.tasks.chase import ROLES, Chase
from reconmem.envs.tasks.quiz import ASK, Frame, Index, Observation

PATTERN = ("chased", None, "fled", None, "hid", None)  # whose colour each word is, if it is one
LINKS = ("chased", "while", "hid")  # the other words


class Captions(Chase):
    """Watch a clip of Chase, then say what happened, a word a step: "red chased blue while green hid".

    Words: study, wait or speak. Nothing says which word is due.

    Action: a word. Success is a caption that is wholly right.
    """

    def __init__(
        self,
        frames: int = 8,
        bystanders: int = 1,
        missing: float = 0.1,
        grid: int = 4,
        delay: int = 0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(frames, bystanders, missing, grid, delay, render_mode)
        self.vocabulary, self.action_names = [["study", "wait", "what happened?"], [""]], [*self.action_names, *LINKS]
        self.action_space = spaces.Discrete(len(self.action_names))

    @property
    def memoryless_return(self) -> float:
        """It says one word throughout. A link is right once, and a colour less often."""
        return 1 / len(PATTERN)

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        clip, questions = super()._compose(secret)
        return clip, self._caption({question.kind: question.answer for question in questions})

    def _caption(self, colours: Mapping[Any, Index | None]) -> list[Frame]:
        """A role that has no colour is not scored."""
        return [
            Frame(None, [ASK], colours.get(role) if role else self.actors + place // 2, role)
            for place, role in enumerate(PATTERN)
        ]

    def scripted_player(self) -> Player:
        watcher, places = super().scripted_player(), iter(enumerate(PATTERN))

        def play(observation: Observation) -> int:
            if observation["words"][0] != ASK:
                return watcher(observation)
            place, role = next(places)
            return watcher({"words": np.array([ASK, ROLES.index(role) + 1])}) if role else self.actors + place // 2

        return play
