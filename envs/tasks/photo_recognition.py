"""Recognition on a folder of photographs."""

import functools
import itertools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from reconmem.envs.tasks.base import Player, check_count, data_folder
from reconmem.envs.tasks.quiz import SMALLEST_CNN_SIDE, STUDY, Frame, Observation, Picture, Quiz
from reconmem.envs.tasks.recognition import ANSWERS, FIRST, FOILS, SECOND, VOCABULARY
from reconmem.errors import InputError, check_range
from reconmem.pictures import find_pictures, shifted_and_scaled, square

EXEMPLAR_AND_STATE = re.compile(r"(.*)e(\d+)_s\d+\.\w+", re.IGNORECASE)  # apple/e1_s2.jpg
LETTERED = re.compile(r"(.*\d)([a-z])\.\w+", re.IGNORECASE)  # Set 1/014b.jpg
KEPT_VIEWS = 2**14
Pair = tuple[int, int]


class Album:
    """A folder's pictures by category, and the pairs in each category that make an exemplar or a state foil."""

    def __init__(self, folder: Path, size: int, jitter: float) -> None:
        files = find_pictures(folder)
        self.size, self.jitter = size, jitter
        self.originals = [square(path, size + size // 2) for path in files.values()]
        self.view = functools.lru_cache(KEPT_VIEWS)(self._view)
        members = defaultdict(list)
        for index, name in enumerate(files):
            match = EXEMPLAR_AND_STATE.fullmatch(name) or LETTERED.fullmatch(name)
            category, exemplar = match.groups() if match else (name, "")
            members[category].append((index, exemplar))
        self.categories = [[index for index, _ in each] for each in members.values()]
        self.pairs: dict[str, dict[int, list[Pair]]] = {"exemplar": {}, "state": {}}
        for category, each in enumerate(members.values()):
            for (one, its_exemplar), (other, exemplar) in itertools.permutations(each, 2):
                self.pairs["state" if its_exemplar == exemplar else "exemplar"].setdefault(category, []).append(
                    (one, other)
                )

    def _view(self, picture: int, view: int) -> Picture:
        """View 0 is the photograph as it is."""
        rng = np.random.default_rng([picture, view])
        return shifted_and_scaled(self.originals[picture], self.size, self.jitter * (view > 0), rng)


shared_album = functools.lru_cache(4)(Album)  # among the copies of an environment


@functools.lru_cache(4)
def shared_fillers(folder: Path, size: int) -> list[Picture]:
    return [square(path, size) for path in find_pictures(folder).values()]


class PhotoRecognition(Quiz):
    """Study photographs, then pick the old one of two.

    Episode: as with made-up objects. Each studied photograph is of another category. Both of a pair are shown in one of
    `views` fixed ways, shifted and scaled by up to `jitter`. File names say which foils there are:

    - apple/e1_s2.jpg is state 2 of exemplar 1 of a category;
    - 014a.jpg and 014b.jpg are two exemplars of one;
    - any other picture is a category of its own, and has only novel foils.

    The pictures in `fillers` lengthen the study list, and are never asked about.
    """

    shows_photographs = True

    def __init__(
        self,
        folder: str,
        objects: int = 100,
        questions: int = 48,
        delay: int = 0,
        size: int = 64,
        views: int = 8,
        jitter: float = 0.25,
        fillers: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        check_count("objects", objects, 1, 10_000)
        check_count("questions (each needs one of the objects)", questions, 1, objects)
        check_count("size", size, SMALLEST_CNN_SIDE, 256)
        check_count("views", views, 1, 10**6)
        check_range("jitter", jitter, 0, 0.5)
        self.objects, self.questions, self.views = objects, questions, views
        self.album = shared_album(data_folder(folder), size, jitter)
        self.fillers = shared_fillers(data_folder(fillers), size) if fillers else []
        self.foils = [foil for foil in FOILS if foil == "novel" or len(self.album.pairs[foil]) >= questions]
        needed = max(objects - len(self.fillers), questions) + -(-questions // len(self.foils))
        if len(self.album.categories) < needed:
            raise InputError(
                f"{folder} has {len(self.album.categories)} categories of picture, and {objects} objects with their "
                f"novel foils need {needed}: lower objects and questions"
            )
        super().__init__(size, VOCABULARY, ANSWERS, delay, render_mode)

    @property
    def easier_versions(self) -> list[dict[str, int]]:
        return [{"objects": 4, "questions": min(self.questions, 4)}] if self.objects > 4 else []

    @property
    def memoryless_return(self) -> float:
        return 1 / 2

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        """A pair is drawn first, and a secret toss says which of the two is studied. So neither looks the older."""
        rng, album = self.np_random, self.album
        unused = rng.permutation(len(album.categories)).tolist()
        kinds = (rng.integers(len(self.foils)) + np.arange(self.questions)) % len(self.foils)
        asked: list[tuple[str, Pair]] = []
        for foil in (self.foils[kind] for kind in sorted(kinds, reverse=True)):  # novel foils take what is left
            if foil == "novel":
                asked.append((foil, (self._any_of(unused.pop(), rng), self._any_of(unused.pop(), rng))))
            else:
                unused.remove(category := next(each for each in unused if each in album.pairs[foil]))
                pairs = album.pairs[foil][category]
                asked.append((foil, pairs[rng.integers(len(pairs))]))
        rng.shuffle(asked)

        old = secret.integers(2, size=self.questions).tolist()
        others = secret.permutation(unused).tolist()[: self.objects - self.questions]
        studied = [pair[toss] for (_, pair), toss in zip(asked, old, strict=True)]
        studied += [self._any_of(category, secret) for category in others]
        pictures = [album.view(picture, 0) for picture in studied]
        pictures += [
            self.fillers[each] for each in secret.permutation(len(self.fillers))[: self.objects - len(studied)]
        ]
        test = []
        for (foil, pair), toss, views in zip(asked, old, 1 + rng.integers(self.views, size=(len(old), 2)), strict=True):
            first, second = map(album.view, pair, views.tolist(), strict=True)
            test += [Frame(first, [FIRST]), Frame(second, [SECOND], toss, foil)]
        return [Frame(pictures[each], [STUDY]) for each in secret.permutation(self.objects)], test

    def _any_of(self, category: int, rng: np.random.Generator) -> int:
        return self.album.categories[category][rng.integers(len(self.album.categories[category]))]

    def _distractor(self) -> Picture:
        """Any photograph, upside down."""
        return self.album.view(int(self.np_random.integers(len(self.album.originals))), 0)[::-1]

    def scripted_player(self) -> Player:
        """It knows the folder, and so what each studied photograph can look like later."""
        album = self.album
        familiar: set[bytes] = set()
        originals = {album.view(picture, 0).tobytes(): picture for picture in range(len(album.originals))}

        def play(observation: Observation) -> int:
            kind, pixels = observation["words"][0], observation["image"].tobytes()
            if kind == STUDY and pixels in originals:
                familiar.update(album.view(originals[pixels], 1 + view).tobytes() for view in range(self.views))
            return int(kind == SECOND and pixels in familiar)

        return play
