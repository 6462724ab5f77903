"""SceneQuestions on the pictures and scene graphs of CLEVR (Johnson et al. 2017)."""

import functools
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from reconmem.envs.tasks.base import SPLITS, Player, check_count, data_folder, in_split
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Picture, Quiz, numbered
from reconmem.errors import InputError, check_choice
from reconmem.pictures import open_picture

COLOURS = ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow")
ADJECTIVES = ["", *COLOURS, "metal", "rubber", "large", "small"]
NOUNS = ["", "thing", "cube", "sphere", "cylinder"]
KINDS = {  # each one's adjectives and nouns
    "colour": (COLOURS, NOUNS[1:2]),
    "colour_and_shape": (COLOURS, NOUNS[2:]),
    "material_and_shape": (("metal", "rubber"), NOUNS[2:]),
    "size_and_shape": (("large", "small"), NOUNS[2:]),
}
HELD_OUT = 5  # every fifth scene is a test scene
VIEWS = 16
MOST_TRIMMED = 0.08  # of each side; objects keep clear of the edges
KEPT_VIEWS = 2**14
Phrase = tuple[int, int]  # indices into ADJECTIVES and NOUNS


class Scenes:
    """One split of a CLEVR folder. `answers[phrase]` holds the scenes without such an object, then those with one."""

    def __init__(self, folder: Path, split: str, size: int) -> None:
        graphs = folder / "scenes" / "CLEVR_train_scenes.json"
        try:
            scenes = in_split(json.loads(graphs.read_bytes())["scenes"], split, HELD_OUT)
            self.files = [folder / "images" / "train" / scene["image_filename"] for scene in scenes]
            self.phrases = [{phrase for each in scene["objects"] for phrase in _phrases(each)} for scene in scenes]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} is not a CLEVR folder: cannot read {graphs} ({error!r})") from error
        if missing := next((file for file in self.files if not file.is_file()), None):
            raise InputError(f"{graphs} describes {missing}, which is missing")
        self.answers: dict[Phrase, tuple[np.ndarray, np.ndarray]] = {}
        self.questions: dict[str, list[Phrase]] = {}
        for kind, (adjectives, nouns) in KINDS.items():
            for phrase in (
                (ADJECTIVES.index(adjective), NOUNS.index(noun)) for adjective in adjectives for noun in nouns
            ):
                present = np.array([phrase in phrases for phrases in self.phrases], bool)
                if present.any() and not present.all():
                    self.answers[phrase] = np.flatnonzero(~present), np.flatnonzero(present)
                    self.questions.setdefault(kind, []).append(phrase)
        if not self.questions:
            raise InputError(f"the {split} scenes of {folder} are too few to ask about")
        self.size = (size * 3 // 2, size)
        self.original = functools.lru_cache(KEPT_VIEWS // VIEWS)(lambda scene: open_picture(self.files[scene]))
        self.view = functools.lru_cache(KEPT_VIEWS)(self._view)

    def _view(self, scene: int, view: int) -> Picture:
        """Trimmed a little, and mirrored if `view` is odd."""
        image: Image.Image = self.original(scene)
        trims = np.random.default_rng([scene, view]).uniform(0, MOST_TRIMMED, 4)
        left, top, right, bottom = abs(np.array([0, 0, 1, 1]) - trims) * (2 * image.size)
        image = image.resize(self.size, box=(left, top, right, bottom))
        return np.array(ImageOps.mirror(image) if view % 2 else image)


def _phrases(thing: dict[str, str]) -> list[Phrase]:
    adjectives = (ADJECTIVES.index(thing[attribute]) for attribute in ("color", "material", "size"))
    return [(adjective, NOUNS.index(noun)) for adjective in adjectives for noun in ("thing", thing["shape"])]


shared_scenes = functools.lru_cache(4)(Scenes)  # among the copies of an environment


class ClevrQuestions(Quiz):
    """Watch rendered scenes, then say whether each had a given object.

    Episode: `frames` numbered CLEVR pictures, `size` pixels high; then `delay` distractor scenes; then one question
    about each, in random order: "was there a metal cube in picture 2?" Every fifth scene is in the `split` "test", and
    the rest in "train".

    Words: study, wait or ask; an adjective; a noun; the picture's number.

    Action: no or yes, which are equally likely for every question.
    """

    shows_photographs = True

    def __init__(
        self,
        folder: str,
        split: str = "train",
        frames: int = 4,
        delay: int = 0,
        size: int = 64,
        render_mode: str | None = None,
    ) -> None:
        check_choice("split", split, SPLITS)
        check_count("frames", frames, 1, 1000)
        check_count("size", size, 36, 320)
        self.frames, self.scenes = frames, shared_scenes(data_folder(folder), split, size)
        vocabulary = [["study", "wait", "was there a"], ADJECTIVES, NOUNS, numbered("in picture", frames)]
        super().__init__(self.scenes.size[::-1], vocabulary, ["no", "yes"], delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return 1 / 2

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        """The question is drawn first, then its answer, then a scene that gives that answer."""
        study, test, kinds = [], [], list(self.scenes.questions.items())
        for number, (which, lot) in enumerate(self.np_random.random((self.frames, 2)).tolist(), 1):
            kind, phrases = kinds[int(which * len(kinds))]
            phrase, (toss, place, view) = phrases[int(lot * len(phrases))], secret.random(3).tolist()
            candidates = self.scenes.answers[phrase][toss > 0.5]
            picture = self.scenes.view(int(candidates[int(place * len(candidates))]), int(view * VIEWS))
            study.append(Frame(picture, [STUDY, 0, 0, number]))
            test.append(Frame(None, [ASK, *phrase, number], int(toss > 0.5), kind))
        self.np_random.shuffle(test)
        return study, test

    def _distractor(self) -> Picture:
        return self.scenes.view(*self.np_random.integers([len(self.scenes.files), VIEWS]).tolist())

    def scripted_player(self) -> Player:
        """It knows the folder, and so the scene behind each picture."""
        scenes, studied = self.scenes, {}
        known = {
            scenes.view(scene, view).tobytes(): scene for scene in range(len(scenes.files)) for view in range(VIEWS)
        }

        def play(observation: Observation) -> int:
            kind, adjective, noun, number = observation["words"]
            if kind == STUDY:
                studied[number] = scenes.phrases[known[observation["image"].tobytes()]]
            return int(kind == ASK and (adjective, noun) in studied[number])

        return play
