"""Watch frames of objects, then answer compositional questions, as in COG and CLEVR (§3)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reconmem.envs import sprites
from reconmem.envs.base import Player, check_count
from reconmem.envs.quiz import ASK, STUDY, Frame, Observation, Quiz
from reconmem.envs.sprites import Scenes

SHAPES, COLOURS = len(sprites.SHAPES), len(sprites.COLOURS)
ATTRIBUTES = [*sprites.SHAPE_NAMES, *sprites.COLOUR_NAMES[:COLOURS]]
NO, YES, UNDEFINED = len(ATTRIBUTES), len(ATTRIBUTES) + 1, -1
EXISTS, COLOUR_OF, SHAPE_OF, COMPARE = range(ASK, ASK + 4)
KINDS = {EXISTS: "exists", COLOUR_OF: "colour", SHAPE_OF: "shape", COMPARE: "compare"}
CANDIDATES = 64
MAX_OBJECTS = 128  # with more, every kind of object would nearly always exist
Question = tuple[int, int, int]  # its kind, then two attributes, each as its index + 1


class SceneQuestions(Quiz):
    """Watch frames of objects, then answer compositional questions about them.

    Episode: `frames` pictures, each with `objects` objects of different shapes and colours on a `grid`×`grid` field;
    then `delay` distractor scenes; then one question of each kind, in random order. Objects that a question does not
    name are its distractors, as are earlier ones that it does.

    - exists: was there a red square?
    - colour: what colour was the latest square?
    - shape: what shape was the latest red object?
    - compare: did the latest square and the latest cross have the same colour?

    Words: study, wait or the kind of question; two shapes or colours.

    Action: a shape, a colour, no or yes. Each question's possible answers are equally likely.
    """

    def __init__(
        self, frames: int = 4, objects: int = 2, grid: int = 3, delay: int = 0, render_mode: str | None = None
    ) -> None:
        check_count("objects", objects, 2, COLOURS)
        check_count("frames", frames, 3, MAX_OBJECTS // objects)
        check_count("grid", grid, 2, 16)
        self.frames, self.objects, self.grid = frames, objects, grid
        asks = ["was there a", "what colour was the latest", "what shape was the latest", "same colour for the latest"]
        vocabulary = [["study", "wait", *asks], ["", *ATTRIBUTES], ["", *sprites.SHAPE_NAMES]]
        super().__init__(grid * sprites.CELL, vocabulary, [*ATTRIBUTES, "no", "yes"], delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return (1 / 2 + 1 / COLOURS + 1 / SHAPES + 1 / 2) / len(KINDS)

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        shape = (1 + self.np_random.integers(SHAPES, size=2)).tolist()
        colour = (1 + SHAPES + self.np_random.integers(COLOURS, size=2)).tolist()
        pair = (1 + self.np_random.permutation(SHAPES)[:2]).tolist()
        questions = [
            (EXISTS, colour[0], shape[0]),
            (COLOUR_OF, shape[1], 0),
            (SHAPE_OF, colour[1], 0),
            (COMPARE, pair[0], pair[1]),
        ]
        shapes, colours, answers = self._fair_objects(questions, secret)
        cells = secret.random((self.frames, self.grid**2)).argsort(1).reshape(-1, self.grid, self.grid)
        which = np.arange(self.frames).reshape(-1, 1, 1), cells % self.objects
        study = [Frame(each, [STUDY]) for each in sprites.draw(shapes[which], colours[which], cells < self.objects)]
        test = [Frame(None, each, right, KINDS[each[0]]) for each, right in zip(questions, answers, strict=True)]
        return study, [test[index] for index in self.np_random.permutation(len(test))]

    def _fair_objects(self, questions: list[Question], secret: np.random.Generator) -> tuple[NDArray[np.int64], ...]:
        """Shapes and colours [frame, object], and the answers. Yes or no is tossed first, and every answer exists."""
        tosses = NO + secret.integers(2, size=(2, 1))
        while True:
            shapes, colours = (
                secret.random((CANDIDATES, self.frames, count)).argsort(2)[..., : self.objects]
                for count in (SHAPES, COLOURS)
            )
            in_order = shapes.reshape(CANDIDATES, -1), colours.reshape(CANDIDATES, -1)
            answers = np.stack([answer(question, *in_order) for question in questions])
            fits = (answers != UNDEFINED).all(0) & (answers[[0, 3]] == tosses).all(0)
            if fits.any():
                return shapes[fits.argmax()], colours[fits.argmax()], answers[:, fits.argmax()]

    def scripted_player(self) -> Player:
        shapes: list[int] = []
        colours: list[int] = []

        def play(observation: Observation) -> int:
            kind, first, second = observation["words"]
            if kind == STUDY:
                frame = Scenes.read(observation["image"])
                shapes.extend(frame.shapes[frame.shown])
                colours.extend(frame.colours[frame.shown])
            return answer((kind, first, second), np.array([shapes]), np.array([colours]))[0] if kind >= ASK else 0

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: sparse scenes, and which of the 32 kinds of object occur anywhere in each."""
        pictures, present = sprites.labelled(count, self.grid, np.random.default_rng(seed))
        return self._unworded(pictures), present.reshape(count, -1)


def answer(question: Question, shapes: NDArray[np.int64], colours: NDArray[np.int64]) -> NDArray[Any]:
    """The right action [clip], given each clip's objects [clip, object] in the order that they were shown."""

    def matches(word: int) -> NDArray[np.bool_]:
        return shapes == word - 1 if word <= SHAPES else colours == word - 1 - SHAPES

    def latest(word: int, attributes: NDArray[np.int64]) -> NDArray[np.int64]:
        backwards = matches(word)[:, ::-1]
        return np.where(backwards.any(1), attributes[np.arange(len(shapes)), -1 - backwards.argmax(1)], UNDEFINED)

    kind, first, second = question
    if kind == EXISTS:
        return np.where((matches(first) & matches(second)).any(1), YES, NO)
    if kind != COMPARE:
        return latest(first, shapes if kind == SHAPE_OF else SHAPES + colours)
    one, other = latest(first, colours), latest(second, colours)
    return np.where(np.minimum(one, other) == UNDEFINED, UNDEFINED, np.where(one == other, YES, NO))
