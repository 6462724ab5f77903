"""Watch frames of objects, then answer compositional questions, as in COG and CLEVR (§3)."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import Player, check_count
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Quiz
from reconmem.envs.tasks.sprites import Scenes

SHAPES, COLOURS = len(sprites.SHAPES), len(sprites.COLOURS)
ATTRIBUTES = [*sprites.SHAPE_NAMES, *sprites.COLOUR_NAMES[:COLOURS]]
NO, YES = len(ATTRIBUTES), len(ATTRIBUTES) + 1
EXISTS, COLOUR_OF, SHAPE_OF, COMPARE = range(ASK, ASK + 4)
KINDS = {EXISTS: "exists", COLOUR_OF: "colour", SHAPE_OF: "shape", COMPARE: "compare"}
CANDIDATES = 192
MAX_OBJECTS = 128  # with more, every kind of object would nearly always exist
Question = tuple[int, int, int]  # its kind, then two attributes, each as its index + 1
Object = tuple[int, int]  # its shape and its colour, as indices into ATTRIBUTES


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
        lots = self.np_random.random(6).tolist()  # far quicker than `integers`, for so few
        shapes, colours = [int(SHAPES * lot) for lot in lots[:3]], [SHAPES + int(COLOURS * lot) for lot in lots[3:5]]
        questions = [
            (EXISTS, 1 + colours[0], 1 + shapes[0]),
            (COLOUR_OF, 1 + shapes[1], 0),
            (SHAPE_OF, 1 + colours[1], 0),
            (COMPARE, 1 + shapes[2], 1 + (shapes[2] + 1 + int((SHAPES - 1) * lots[5])) % SHAPES),
        ]
        objects, places = self._fair_objects(questions, secret), self.grid**2
        cells = secret.random((self.frames, places)).argsort(1)[:, : self.objects].ravel().tolist()
        scenes = np.zeros((3, self.frames * places), np.int64)
        for index, (cell, (shape, colour)) in enumerate(zip(cells, objects, strict=True)):
            cell += index // self.objects * places
            scenes[0, cell], scenes[1, cell], scenes[2, cell] = shape, colour - SHAPES, True
        pictures = sprites.draw(*scenes.reshape(3, self.frames, self.grid, self.grid))
        test = [Frame(None, each, answer(each, objects), KINDS[each[0]]) for each in questions]
        self.np_random.shuffle(test)
        return [Frame(each, [STUDY]) for each in pictures], test

    def _fair_objects(self, questions: list[Question], secret: np.random.Generator) -> list[Object]:
        """The objects in the order shown. Yes or no is tossed first, and every answer exists."""
        exists, colour_of, shape_of, compare = questions
        does_exist, are_alike = (secret.random(2) < 0.5).tolist()
        frames, contents = possible_frames(self.objects)
        named = 1 << colour_of[1] - 1 | 1 << shape_of[1] - 1 | 1 << compare[1] - 1 | 1 << compare[2] - 1
        sought = _bit_of(exists[2] - 1, exists[1] - 1)
        while True:
            clips = (len(frames) * secret.random((self.frames, CANDIDATES))).astype(int)
            fits = np.bitwise_or.reduce(contents.take(clips)) & (named | sought) == named | sought * does_exist
            for clip in fits.nonzero()[0].tolist():
                objects = [each for frame in clips[:, clip].tolist() for each in frames[frame]]
                if (answer(compare, objects) == YES) == are_alike:
                    return objects

    def scripted_player(self) -> Player:
        objects: list[Object] = []

        def play(observation: Observation) -> int:
            kind, first, second = observation["words"]
            if kind == STUDY:
                frame = Scenes.read(observation["image"])
                objects.extend(zip(frame.shapes[frame.shown], SHAPES + frame.colours[frame.shown], strict=True))
            return answer((kind, first, second), objects) if kind >= ASK else 0

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: sparse scenes, and which of the 32 kinds of object occur anywhere in each."""
        pictures, present = sprites.labelled(count, self.grid, np.random.default_rng(seed))
        return self._unworded(pictures), present.reshape(count, -1)


@functools.cache
def possible_frames(objects: int) -> tuple[list[list[Object]], NDArray[np.int64]]:
    """All that a frame can hold; and for each, a bit for every attribute and every kind of object in it."""
    rows = (itertools.permutations(values, objects) for values in (range(SHAPES), range(SHAPES, len(ATTRIBUTES))))
    frames = [[*zip(shapes, colours, strict=True)] for shapes, colours in itertools.product(*rows)]
    bits = (sum((1 << shape) + (1 << colour) + _bit_of(shape, colour) for shape, colour in each) for each in frames)
    return frames, np.fromiter(bits, np.int64)


def _bit_of(shape: int, colour: int) -> int:
    return 1 << len(ATTRIBUTES) + shape * COLOURS + colour - SHAPES


def answer(question: Question, objects: Sequence[Object]) -> int:
    """The right action, given the objects in the order that they were shown. A dict keeps the latest of each key."""
    kind, first, second = question[0], question[1] - 1, question[2] - 1
    if kind == EXISTS:
        return YES if (second, first) in objects else NO
    if kind == SHAPE_OF:
        return {colour: shape for shape, colour in objects}[first]
    colour_of = dict(objects)
    if kind == COLOUR_OF:
        return colour_of[first]
    return YES if colour_of[first] == colour_of[second] else NO
