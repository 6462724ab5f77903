"""Answer a question about the crowded scene in view (§2.2.1)."""

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import Player, check_count
from reconmem.envs.tasks.quiz import ASK, Frame, Observation, Quiz, numbered
from reconmem.envs.tasks.sprites import Scenes
from reconmem.errors import check_range

WHAT, WHERE = ASK, ASK + 1
SHAPES, COLOURS = len(sprites.SHAPES), len(sprites.COLOURS)


class CuedSearch(Quiz):
    """Answer a question about the crowded scene in view.

    Episode: `questions` steps, each with a new scene of `grid`×`grid` cells. A question either names a place and asks
    for its shape, or names the colour and shape of one object and asks for its row. Each other cell holds a distractor
    with probability `crowding`. This needs attention, and no memory.

    Words: what or where; row and column, or colour and shape.

    Action: one of the 8 shapes, or one of the rows.
    """

    def __init__(
        self, grid: int = 4, crowding: float = 1.0, questions: int = 4, render_mode: str | None = None
    ) -> None:
        check_count("grid", grid, 2, 16)
        check_count("questions", questions, 1, 10_000)
        check_range("crowding", crowding, 0, 1)
        self.grid, self.crowding, self.questions = grid, crowding, questions
        rows = numbered("row", grid)
        vocabulary = [
            ["study", "wait", "which shape is at", "which row holds the"],
            [*rows, *sprites.COLOUR_NAMES[:COLOURS]],
            [*numbered("column", grid), *sprites.SHAPE_NAMES],
        ]
        super().__init__(grid * sprites.CELL, vocabulary, [*sprites.SHAPE_NAMES, *rows[1:]], 0, render_mode)

    @property
    def easier_versions(self) -> list[dict[str, float]]:
        return [{"crowding": 0.15 * self.crowding}]

    @property
    def memoryless_return(self) -> float:
        """Nothing here needs memory, so this is the best return of a player that reads the words alone."""
        return (1 / SHAPES + 1 / self.grid) / 2

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        return [], [self._question(secret) for _ in range(self.questions)]

    def _question(self, secret: np.random.Generator) -> Frame:
        kinds, places, is_what = SHAPES * COLOURS, self.grid**2, self.np_random.random() < 0.5
        place = int((self.np_random if is_what else secret).integers(places))
        target = int((secret if is_what else self.np_random).integers(kinds))
        # When the target is named, no distractor is of its kind. Otherwise that would give its shape away.
        objects = (target + secret.integers(0 if is_what else 1, kinds, places)) % kinds
        shown = secret.random(places) < self.crowding
        objects[place], shown[place] = target, True
        shapes, colours = np.divmod(objects.reshape(self.grid, self.grid), COLOURS)
        picture = sprites.draw(shapes, colours, shown.reshape(shapes.shape))
        (row, column), (shape, colour) = divmod(place, self.grid), divmod(target, COLOURS)
        if is_what:
            return Frame(picture, [WHAT, row + 1, column + 1], shape, "what")
        return Frame(picture, [WHERE, 1 + self.grid + colour, 1 + self.grid + shape], SHAPES + row, "where")

    def scripted_player(self) -> Player:
        def play(observation: Observation) -> int:
            kind, first, second = observation["words"]
            shapes, colours, shown = Scenes.read(observation["image"])
            if kind == WHAT:
                return shapes[first - 1, second - 1]
            found = shown & (colours == first - 1 - self.grid) & (shapes == second - 1 - self.grid)
            return SHAPES + found.any(1).argmax()

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: sparse scenes, and which shapes and which colours occur anywhere in each."""
        pictures, present = sprites.labelled(count, self.grid, np.random.default_rng(seed))
        return self._unworded(pictures), np.hstack([present.any(2), present.any(1)])
