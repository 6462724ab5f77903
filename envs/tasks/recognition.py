"""Study a stream of objects, then pick the old one of two, after Brady et al. (2008)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import Player, check_count
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Picture, Quiz

BLOCKS, BLOCK, SIDE = 5, 2, 16  # an object is 5×5 blocks of 2×2 pixels, somewhere in the picture
PLACES = SIDE - BLOCKS * BLOCK + 1  # along each axis
UPPER = np.arange(BLOCKS).reshape(-1, 1) < 2  # the rows of an object's upper part
PAINTS = np.vstack([[0, 0, 0], sprites.PALETTE])
FOILS = ("novel", "exemplar", "state")
LABELLED_OBJECTS = 64
FIRST, SECOND = ASK, ASK + 1
VOCABULARY, ANSWERS = [["study", "wait", "did you see this one?", "or this one?"]], ["the first", "the second"]
Object = NDArray[np.int64]  # [row, column] of indices into PAINTS


class Recognition(Quiz):
    """Study a stream of objects, then pick the old one of two.

    Episode: `objects` made-up objects, one a step; then `delay` distractor objects; then `questions` pairs, each
    shown over two steps. One of a pair was studied, at another place and brightness. The other is a foil:

    - novel: another outline, in other colours;
    - exemplar: the same outline, with one of its two parts in another colour;
    - state: the same object, turned by a quarter.

    Words: study, wait, first of a pair or second of a pair.

    Action: on the second of a pair, 0 if the first is the old one and 1 if the second is.
    """

    def __init__(self, objects: int = 8, questions: int = 6, delay: int = 0, render_mode: str | None = None) -> None:
        check_count("objects", objects, 1, 10_000)
        check_count("questions (each needs one of the objects)", questions, 1, objects)
        self.objects, self.questions = objects, questions
        super().__init__(SIDE, VOCABULARY, ANSWERS, delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return 1 / 2

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        """A pair is made first, and a secret toss says which of the two is studied. So neither looks the older."""
        rng, pairs = self.np_random, self.questions
        firsts = random_objects(pairs, rng)
        foils = rng.permutation((rng.integers(len(FOILS)) + np.arange(pairs)) % len(FOILS))
        choices = random_objects(pairs, rng), repainted(firsts, rng), np.rot90(firsts, rng.choice([1, 3]), (1, 2))
        shown = np.stack([firsts, np.stack(choices)[foils, np.arange(pairs)]], 1)  # [pair, 2, row, column]
        places = rng.integers(PLACES**2, size=(pairs, 2))
        old = np.arange(pairs), secret.integers(2, size=pairs)

        studied = np.concatenate([shown[old], random_objects(self.objects - pairs, secret)])
        study_places = secret.integers(PLACES**2, size=self.objects)
        study_places[:pairs] = (places[old] + secret.integers(1, PLACES**2, pairs)) % PLACES**2
        study = [Frame(picture, [STUDY]) for picture in secret.permutation(photograph(studied, study_places, secret))]
        pictures = photograph(shown.reshape(-1, BLOCKS, BLOCKS), places.ravel(), rng)
        test = []
        for first, second, right, foil in zip(pictures[::2], pictures[1::2], old[1], foils, strict=True):
            test += [Frame(first, [FIRST]), Frame(second, [SECOND], right, FOILS[foil])]
        return study, test

    def _distractor(self) -> Picture:
        rng = self.np_random
        return photograph(random_objects(1, rng), rng.integers(PLACES**2, size=1), rng)[0]

    def scripted_player(self) -> Player:
        studied = set()

        def play(observation: Observation) -> int:
            if observation["words"][0] == STUDY:
                studied.add(identity(observation["image"]))
            return int(observation["words"][0] == SECOND and identity(observation["image"]) in studied)

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: photographs of a few objects that no episode uses, and which [sample, object]."""
        rng = np.random.default_rng(seed)
        objects, which = random_objects(LABELLED_OBJECTS, rng), rng.integers(LABELLED_OBJECTS, size=count)
        pictures = photograph(objects[which], rng.integers(PLACES**2, size=count), rng)
        return self._unworded(pictures), np.eye(LABELLED_OBJECTS, dtype=bool)[which]


def random_objects(count: int, rng: np.random.Generator) -> Object:
    """Blocks around a spine, with an upper and a lower part in different colours, turned any way."""
    filled = rng.random((count, BLOCKS, BLOCKS)) < 0.6
    filled[:, :, BLOCKS // 2] = True
    upper, lower = 1 + rng.random((len(sprites.PALETTE), count, 1, 1)).argsort(0)[:2]
    upright = filled * np.where(UPPER, upper, lower)
    turned = np.stack([np.rot90(upright, turns, (1, 2)) for turns in range(4)])
    return turned[rng.integers(4, size=count), np.arange(count)]


def repainted(objects: Object, rng: np.random.Generator) -> Object:
    """One part of each gets a colour that the object did not have."""
    used = (objects[..., None] == np.arange(len(PAINTS))).any((1, 2))[:, 1:]  # [object, colour]
    lots = rng.random(used.shape)
    before, after = (1 + (lots * among).argmax(1).reshape(-1, 1, 1) for among in (used, ~used))
    return np.where(objects == before, after, objects)


def photograph(objects: Object, places: NDArray[np.int64], rng: np.random.Generator) -> Picture:
    """Each object at its place, under a light of random brightness."""
    lit = (PAINTS[objects] * rng.uniform(0.75, 1, (len(objects), 1, 1, 1))).repeat(BLOCK, 1).repeat(BLOCK, 2)
    pictures = np.zeros((len(objects), SIDE, SIDE, 3), np.uint8)
    for picture, pixels, top, left in zip(pictures, lit, *np.divmod(places, PLACES), strict=True):
        picture[top : top + len(pixels), left : left + len(pixels)] = pixels
    return pictures


def identity(picture: Picture) -> Any:
    """What stays the same from one photograph of an object to the next."""
    lit = picture.any(2)
    cells = np.argwhere(lit)
    hues = sprites.PALETTE / np.linalg.norm(sprites.PALETTE, axis=1, keepdims=True)
    return (cells - cells.min(0)).tobytes(), (picture[lit] @ hues.T).argmax(1).tobytes()
