"""See a crowd of real objects, then say where one of them stood."""

import functools
from pathlib import Path

import numpy as np

from reconmem.envs.tasks.base import SPLITS, Player, check_count, data_folder, in_split
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Picture, Quiz
from reconmem.errors import InputError, check_choice
from reconmem.pictures import find_pictures, square

HELD_OUT = 5  # every fifth object is a test object
WHITE = 255


@functools.lru_cache(4)  # shared among the copies of an environment
def read_objects(folder: Path, split: str, size: int) -> Picture:
    """[object, row, column, RGB]"""
    return np.array([square(path, size) for path in in_split(find_pictures(folder).values(), split, HELD_OUT)])


class Crowd(Quiz):
    """See a crowd of real objects, then say where one of them stood.

    Episode: one picture of `grid`×`grid` photographs, each `size` pixels a side; then `delay` other crowds; then
    `questions` pictures that each show one of the first crowd's objects alone, at any offset. Every fifth photograph
    is in the `split` "test", and the rest in "train".

    Words: study, wait or ask.

    Action: a cell, counted along the rows.
    """

    shows_photographs = True

    def __init__(
        self,
        folder: str,
        split: str = "train",
        grid: int = 3,
        questions: int = 3,
        delay: int = 0,
        size: int = 32,
        render_mode: str | None = None,
    ) -> None:
        check_choice("split", split, SPLITS)
        check_count("grid", grid, 2, 8)
        check_count("questions", questions, 1, grid**2)
        check_count("size", size, 18, 128)
        self.grid, self.questions, self.size = grid, questions, size
        self.objects = read_objects(data_folder(folder), split, size)
        if len(self.objects) < grid**2:
            raise InputError(f"the {split} split of {folder} has {len(self.objects)} pictures: a crowd needs {grid**2}")
        cells = [f"row {1 + row}, column {1 + column}" for row, column in np.ndindex(grid, grid)]
        super().__init__(grid * size, [["study", "wait", "where was this?"]], cells, delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return 1 / self.grid**2

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        members, cells = self._drawn(), secret.permutation(self.grid**2)
        corners = self.np_random.integers(len(self._blank) - self.size + 1, size=(self.questions, 2))
        test = []
        for member, cell, (top, left) in zip(members, cells, corners, strict=False):
            alone = np.full_like(self._blank, WHITE)
            alone[top : top + self.size, left : left + self.size] = member
            test.append(Frame(alone, [ASK], cell))
        return [Frame(self._tiled(members[cells.argsort()]), [STUDY])], test

    def _distractor(self) -> Picture:
        return self._tiled(self._drawn())

    def _drawn(self) -> Picture:
        return self.objects[self.np_random.choice(len(self.objects), self.grid**2, replace=False)]

    def _tiled(self, members: Picture) -> Picture:
        return members.reshape(self.grid, self.grid, *members.shape[1:]).swapaxes(1, 2).reshape(self._blank.shape)

    def scripted_player(self) -> Player:
        """It tells objects apart by the pixels that are not white."""
        studied: list[bytes] = []

        def inked(picture: Picture) -> bytes:
            return picture[picture != WHITE].tobytes()

        def play(observation: Observation) -> int:
            (kind,), image = observation["words"], observation["image"]
            if kind == STUDY:
                studied.extend(inked(cell) for row in np.vsplit(image, self.grid) for cell in np.hsplit(row, self.grid))
            return studied.index(inked(image)) if kind == ASK else 0

        return play
