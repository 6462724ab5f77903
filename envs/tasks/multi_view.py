"""See a scene one part at a time, then count across the parts (§3)."""

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import Player, check_count
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Quiz, numbered
from reconmem.envs.tasks.sprites import Scenes

SHAPES = len(sprites.SHAPES)


class MultiView(Quiz):
    """See a scene one part at a time, then count a shape across the parts.

    Episode: a panorama is cut into `views` pictures of `grid`×`grid` cells, which are shown in random order; then
    `delay` distractor scenes; then `questions` questions about different shapes. A shape occurs at most once in a
    view, and every count from 0 to `views` is equally likely, so no single view settles any answer.

    Words: study, wait or ask; view; shape.

    Action: a count.
    """

    def __init__(
        self, views: int = 3, grid: int = 3, questions: int = 3, delay: int = 0, render_mode: str | None = None
    ) -> None:
        check_count("views", views, 2, 1000)
        check_count("grid", grid, 3, 16)
        check_count("questions", questions, 1, SHAPES)
        self.views, self.grid, self.questions = views, grid, questions
        vocabulary = [["study", "wait", "count every"], numbered("view", views), ["", *sprites.SHAPE_NAMES]]
        counts = [str(count) for count in range(views + 1)]
        super().__init__(grid * sprites.CELL, vocabulary, counts, delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return 1 / (self.views + 1)

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        counts = np.zeros(self.grid**2, np.int64)  # one for each shape; the rest stand for empty cells
        counts[:SHAPES] = secret.integers(self.views + 1, size=SHAPES)
        present = secret.random((self.views, len(counts))).argsort(0) < counts  # [view, shape]
        size = (self.views, self.grid, self.grid)
        shapes = secret.random(present.shape).argsort(1).reshape(size)
        shown = present[np.arange(self.views).reshape(-1, 1, 1), shapes]
        pictures = sprites.draw(shapes % SHAPES, secret.integers(len(sprites.COLOURS), size=size), shown)
        study = [Frame(pictures[view], [STUDY, view + 1]) for view in self.np_random.permutation(self.views)]
        asked = self.np_random.permutation(SHAPES)[: self.questions]
        return study, [Frame(None, [ASK, 0, shape + 1], counts[shape]) for shape in asked]

    def scripted_player(self) -> Player:
        seen: list[int] = []

        def play(observation: Observation) -> int:
            kind, _, shape = observation["words"]
            if kind == STUDY:
                view = Scenes.read(observation["image"])
                seen.extend(view.shapes[view.shown])
            return seen.count(shape - 1)

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: sparse scenes, and which shapes [sample, shape] occur anywhere in each."""
        pictures, present = sprites.labelled(count, self.grid, np.random.default_rng(seed))
        return self._unworded(pictures), np.any(present, 2)
