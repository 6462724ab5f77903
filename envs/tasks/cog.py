"""The COG questions (Yang et al. 2018), drawn from the official files."""

import functools
import gzip
import json
import string
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from reconmem.envs.tasks.base import SPLITS, data_folder
from reconmem.envs.tasks.exam import Exam, Prompt
from reconmem.errors import InputError, check_choice

COLOURS = {
    "red": (230, 25, 75), "green": (60, 180, 75), "blue": (0, 130, 200), "yellow": (255, 225, 25),
    "purple": (145, 30, 180), "orange": (245, 130, 48), "cyan": (70, 240, 240), "magenta": (240, 50, 230),
    "lime": (210, 245, 60), "pink": (250, 190, 190), "teal": (0, 128, 128), "lavender": (230, 190, 255),
    "brown": (170, 110, 40), "beige": (255, 250, 200), "maroon": (128, 0, 0), "mint": (170, 255, 195),
    "olive": (128, 128, 0), "coral": (255, 215, 180), "navy": (0, 0, 128), "grey": (128, 128, 128),
    "white": (255, 255, 255),
}  # fmt: skip
SHAPES = ("circle", "square", "cross", "triangle", "vbar", "hbar", *string.ascii_lowercase)
WORDS = ("true", "false", *COLOURS, *SHAPES)
SIDE, RADIUS, GLYPH = 112, 5, 24  # pixels
GRID = 7  # rows and columns to point at, as the authors' network has
LONGEST_QUESTION, LETTERS = 200, string.ascii_lowercase + string.digits + " ,.?"
MAX_EXAMPLES = 1_000_000  # that are read, of a split's first files
Thing = tuple[int, int, float, float]  # its shape, its colour, x and y


class Example(NamedTuple):
    question: str
    family: str
    frames: list[list[Thing]]
    answers: list[int | None]  # an action for each frame, or None where the question is invalid


class Cog(Exam):
    """Watch frames of coloured shapes, and answer one question on every frame.

    Episode: one example of the `split`, whose files are `folder`/train*/*.json.gz or `folder`/test*/*.json.gz.

    Observation: `image`, and the `question`.

    Action: true, false, a colour, a shape, or one of 7×7 places to point at. A frame on which the question is invalid
    is not scored. Each family is scored on its own, and so are all `words` and all `pointing`.
    """

    def __init__(self, folder: str, split: str = "train") -> None:
        check_choice("split", split, SPLITS)
        self.examples = read_split(data_folder(folder), split)
        observations = spaces.Dict(
            image=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), question=spaces.Text(LONGEST_QUESTION, charset=LETTERS)
        )
        places = [f"row {row + 1}, column {column + 1}" for row in range(GRID) for column in range(GRID)]
        super().__init__(observations, [*WORDS, *places])

    def _compose(self) -> list[Prompt]:
        question, family, frames, answers = self.examples[self.np_random.integers(len(self.examples))]
        prompts = []
        for things, answer in zip(frames, answers, strict=True):
            marking = () if answer is None else ((answer,), (family, "words" if answer < len(WORDS) else "pointing"))
            prompts.append(Prompt({"image": draw(things), "question": question}, *marking))
        return prompts

    def _blank(self) -> Any:
        return {"image": draw([]), "question": "."}

    def labelled_observations(self, count: int, seed: int) -> tuple[dict[str, Any], NDArray[np.bool_]]:
        """For encoder pre-training: frames of random objects, and which shapes and which colours occur in each."""
        rng, present = np.random.default_rng(seed), np.zeros((count, len(SHAPES) + len(COLOURS)), bool)
        pictures = np.empty((count, SIDE, SIDE, 3), np.uint8)
        for sample in range(count):
            shapes, colours = rng.integers([[len(SHAPES)], [len(COLOURS)]], size=(2, rng.integers(1, 6)))
            present[sample, shapes] = present[sample, len(SHAPES) + colours] = True
            pictures[sample] = draw([*zip(shapes, colours, *rng.uniform(0.1, 0.9, (2, len(shapes))), strict=True)])
        return {"image": pictures, "question": ["."] * count}, present


def draw(things: list[Thing]) -> NDArray[np.uint8]:
    canvas = np.zeros((SIDE + GLYPH, SIDE + GLYPH, 3), np.uint8)
    for shape, colour, x, y in things:
        patch = canvas[int(y * SIDE) :, int(x * SIDE) :][:GLYPH, :GLYPH]
        np.maximum(patch, _sprite(shape, colour), out=patch)
    return canvas[GLYPH // 2 : -GLYPH // 2, GLYPH // 2 : -GLYPH // 2].copy()


@functools.cache
def _sprite(shape: int, colour: int) -> NDArray[np.uint8]:
    image, paint = Image.new("RGB", (GLYPH, GLYPH)), list(COLOURS.values())[colour]
    pen, middle = ImageDraw.Draw(image), GLYPH // 2
    low, high = middle - RADIUS, middle + RADIUS
    across, down = (low, middle - 1, high, middle + 1), (middle - 1, low, middle + 1, high)
    bars = {"square": [(low, low, high, high)], "cross": [across, down], "vbar": [down], "hbar": [across]}
    match name := SHAPES[shape]:
        case "circle":
            pen.circle((middle, middle), RADIUS, paint)
        case "triangle":
            pen.polygon([(middle, low), (low, high), (high, high)], paint)
        case _ if name in bars:
            for bar in bars[name]:
                pen.rectangle(bar, paint)
        case _:
            pen.text((middle, middle), name, paint, anchor="mm", font_size=18)
    return np.array(image)


@functools.lru_cache(2)  # among the copies of an environment
def read_split(folder: Path, split: str) -> list[Example]:
    examples: list[Example] = []
    for file in sorted(folder.glob(f"{split}*/[!.]*.json.gz")):
        if len(examples) >= MAX_EXAMPLES:
            break
        try:
            with gzip.open(file, "rt", encoding="utf-8-sig") as lines:
                examples += [_example(json.loads(line)) for line in lines if line.strip()]
        except (OSError, EOFError, ValueError, KeyError, TypeError, IndexError) as error:
            raise InputError(f"cannot read {file} as COG examples: {error!r}") from error
    examples = [each for each in examples if any(answer is not None for answer in each.answers)]
    if not examples:
        raise InputError(f"{folder} has no COG examples in {split}*/*.json.gz")
    return examples


def _example(record: dict[str, Any]) -> Example:
    frames: list[list[Thing]] = [[] for _ in range(record["epochs"])]
    for each in record["objects"]:
        thing = (SHAPES.index(each["shape"]), WORDS.index(each["color"]) - 2, *_place(each["location"]))
        for epoch in each["epochs"] if isinstance(each["epochs"], list) else [each["epochs"]]:
            frames[epoch].append(thing)
    if len(record["answers"]) != len(frames) or len(record["question"]) > LONGEST_QUESTION:
        raise ValueError(f"each frame needs an answer, and a question has at most {LONGEST_QUESTION} letters")
    return Example(record["question"], record["family"], frames, list(map(_action, record["answers"])))


def _place(location: list[float]) -> tuple[float, float]:
    x, y = location
    if not (0 <= x <= 1 and 0 <= y <= 1):
        raise ValueError(f"the location {location} is not from 0 to 1")
    return x, y


def _action(answer: str | list[float]) -> int | None:
    if isinstance(answer, str):
        return None if answer == "invalid" else WORDS.index(answer)
    column, row = (min(int(GRID * each), GRID - 1) for each in _place(answer))
    return len(WORDS) + row * GRID + column
