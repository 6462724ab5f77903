"""Study tagged scenes, then say which shape stood at a given place in a given scene."""

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import Player, check_count
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Quiz, numbered
from reconmem.envs.tasks.sprites import Scenes


class CuedRecall(Quiz):
    """Study tagged scenes, then say which shape stood at a given place in a given scene.

    Episode: `scenes` pictures of `grid`×`grid` random objects, each under a different one of `tags` tags; then
    `delay` untagged distractor scenes; then `questions` questions about different objects, with a blank picture.

    Words: study, wait or ask; tag; row; column. The last three count from 1, and are 0 when they do not apply.

    Action: one of the 8 shapes.
    """

    def __init__(
        self,
        scenes: int = 4,
        grid: int = 3,
        questions: int = 3,
        delay: int = 0,
        tags: int = 8,
        render_mode: str | None = None,
    ) -> None:
        check_count("tags", tags, 1, 1000)
        check_count("scenes (each needs one of the tags)", scenes, 1, tags)
        check_count("grid", grid, 1, 16)
        check_count("questions", questions, 1, scenes * grid**2)
        self.scenes, self.grid, self.questions, self.tags = scenes, grid, questions, tags
        first = ["study", "wait", "which shape was in the scene with"]
        vocabulary = [first, numbered("tag", tags), numbered("at row", grid), numbered("column", grid)]
        super().__init__(grid * sprites.CELL, vocabulary, sprites.SHAPE_NAMES, delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return 1 / len(sprites.SHAPES)

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        scenes = Scenes.random((self.scenes, self.grid, self.grid), secret)
        tags = self.np_random.permutation(self.tags)[: self.scenes] + 1
        asked = self.np_random.permutation(scenes.shapes.size)[: self.questions]
        study = [Frame(picture, [STUDY, tag]) for picture, tag in zip(sprites.draw(*scenes), tags, strict=True)]
        test = [
            Frame(None, [ASK, tags[scene], row + 1, column + 1], scenes.shapes[scene, row, column])
            for scene, row, column in zip(*np.unravel_index(asked, scenes.shapes.shape), strict=True)
        ]
        return study, test

    def scripted_player(self) -> Player:
        studied = {}

        def play(observation: Observation) -> int:
            kind, tag, row, column = observation["words"]
            if kind == STUDY:
                studied[tag] = Scenes.read(observation["image"]).shapes
            return studied[tag][row - 1, column - 1] if kind == ASK else 0

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: sparse scenes, and which shapes [sample, shape] occur anywhere in each."""
        pictures, present = sprites.labelled(count, self.grid, np.random.default_rng(seed))
        return self._unworded(pictures), np.any(present, 2)
