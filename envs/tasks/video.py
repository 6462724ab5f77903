"""Watch real clips, then say what happened in each."""

import functools
import itertools
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from reconmem.envs.tasks.base import SPLITS, Player, check_count, data_folder, in_split
from reconmem.envs.tasks.quiz import ASK, SMALLEST_CNN_SIDE, STUDY, Frame, Observation, Picture, Quiz, numbered
from reconmem.errors import InputError, check_choice, check_range
from reconmem.pictures import read_video, shifted_and_scaled, square
from reconmem.sources import find_files

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
HELD_OUT = 4  # every fourth clip of a class is a test clip
LONGEST_CLIP, MOST_CLIPS = 100, 20_000  # frames that are kept of a clip; files
VIEWS, JITTER, KEPT_VIEWS = 16, 0.12, 2**14


class Clips:
    """One split of a folder that has a folder of videos for each class."""

    def __init__(self, folder: Path, split: str, size: int, every: float) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        files = defaultdict(list)
        for path in sorted(itertools.islice(find_files(folder, SUFFIXES, Counter()), MOST_CLIPS + 1)):
            if path.parent != folder:
                files[path.relative_to(folder).parts[0]].append(path)
        if sum(map(len, files.values())) > MOST_CLIPS:
            raise InputError(f"{folder} has over {MOST_CLIPS:,} videos")
        if len(files) < 2 or min(map(len, files.values())) < 2:
            raise InputError(f"{folder} needs two or more folders, one for each class, with two or more videos each")
        self.classes, self.size = list(files), size
        self.frames = [  # [class][clip][frame]
            [
                [square(frame, size) for _, frame in itertools.islice(read_video(path, every), LONGEST_CLIP)]
                for path in in_split(paths, split, HELD_OUT)
            ]
            for paths in files.values()
        ]
        self.view = functools.lru_cache(KEPT_VIEWS)(self._view)

    def _view(self, kind: int, clip: int, frame: int, view: int) -> Picture:
        """Shifted and scaled a little, alike in all of a clip's frames, and mirrored if `view` is odd."""
        pixels = self.frames[kind][clip][frame][:, :: -1 if view % 2 else 1]
        return shifted_and_scaled(pixels, self.size, JITTER, np.random.default_rng(view))


shared_clips = functools.lru_cache(4)(Clips)  # among the copies of an environment


class Video(Quiz):
    """Watch real clips, then say what happened in each.

    Episode: `clips` numbered clips, each of `frames` frames that are `every` seconds apart, from a random start. Then
    `questions` of them are asked about, and the rest were distractors. Every fourth video of a class is in the `split`
    "test", and the rest in "train".

    Words: study, wait or ask; the clip's number.

    Action: a class, in the order of the folders' names.
    """

    shows_photographs = True

    def __init__(
        self,
        folder: str,
        split: str = "train",
        clips: int = 3,
        frames: int = 4,
        questions: int = 1,
        every: float = 0.2,
        size: int = 64,
        render_mode: str | None = None,
    ) -> None:
        check_choice("split", split, SPLITS)
        check_count("clips", clips, 1, 1000)
        check_count("frames", frames, 1, LONGEST_CLIP)
        check_count("questions (each needs one of the clips)", questions, 1, clips)
        check_count("size", size, SMALLEST_CNN_SIDE, 256)
        check_range("every", every, 0.001)
        self.clips, self.frames, self.questions = clips, frames, questions
        self.library = shared_clips(data_folder(folder), split, size, every)
        vocabulary = [["study", "wait", "what happened in"], numbered("clip", clips)]
        super().__init__(size, vocabulary, self.library.classes, 0, render_mode)

    @property
    def easier_versions(self) -> list[dict[str, int]]:
        return [{"questions": self.clips}] if self.questions < self.clips else []

    @property
    def memoryless_return(self) -> float:
        return 1 / len(self.library.classes)

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        study, kinds = [], secret.integers(len(self.library.classes), size=self.clips).tolist()
        for number, kind in enumerate(kinds, 1):
            clip = int(secret.integers(len(self.library.frames[kind])))
            length = len(self.library.frames[kind][clip])
            start, view = secret.integers([max(length - self.frames, 0) + 1, VIEWS]).tolist()
            shown = (min(start + step, length - 1) for step in range(self.frames))
            study += [Frame(self.library.view(kind, clip, frame, view), [STUDY, number]) for frame in shown]
        asked = self.np_random.permutation(self.clips)[: self.questions].tolist()
        return study, [Frame(None, [ASK, each + 1], kinds[each], self.action_names[kinds[each]]) for each in asked]

    def scripted_player(self) -> Player:
        """It knows the folder, and so the class of each frame."""
        studied, library = {}, self.library
        known = {
            library.view(kind, clip, frame, view).tobytes(): kind
            for kind, clips in enumerate(library.frames)
            for clip, frames in enumerate(clips)
            for frame, view in itertools.product(range(len(frames)), range(VIEWS))
        }

        def play(observation: Observation) -> int:
            kind, number = observation["words"]
            if kind == STUDY:
                studied[number] = known[observation["image"].tobytes()]
            return studied[number]

        return play
