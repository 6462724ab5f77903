"""The study-then-question machinery."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import MemoryTask, check_count
from reconmem.envs.tasks.marks import Marksheet

STUDY, WAIT, ASK = range(3)  # a frame's first word; a task with several kinds of question counts on from ASK
SMALLEST_CNN_SIDE = 36  # Stable-Baselines3's NatureCNN crashes on anything smaller
Observation = dict[str, NDArray[Any]]
Picture = NDArray[np.uint8]
type Index = int | np.integer


class Frame(NamedTuple):
    image: Picture | None  # None is a blank
    words: Sequence[Index]  # those left out are 0
    answer: Index | None = None  # the right action, if this is a question
    kind: str | None = None  # questions of one kind are also scored on their own


class Quiz(MemoryTask):
    """Frames to study, then `delay` distractors, then a test. Actions change nothing but the reward.

    Observation: `image`, and `words`, which holds an index into each position's `vocabulary`.

    Reward: an equal share of 1 for each right answer. Success is getting them all. The last `info["scores"]` holds
    the accuracy on each kind of question.
    """

    def __init__(
        self,
        size: int | tuple[int, int],
        vocabulary: Sequence[Sequence[str]],
        action_names: Sequence[str],
        delay: int,
        render_mode: str | None,
    ) -> None:
        super().__init__(render_mode)
        check_count("delay", delay, 0, 1_000_000)
        self.vocabulary, self.action_names, self.delay = vocabulary, action_names, delay
        self._blank = np.zeros((*np.broadcast_to(size, 2), 3), np.uint8)
        # With any bound but 255, plain PPO flattens the picture and does not give it to its CNN.
        peak = 255 if np.min(size) >= SMALLEST_CNN_SIDE else sprites.PEAK
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, peak, self._blank.shape, np.uint8),
            words=spaces.MultiDiscrete([len(words) for words in vocabulary]),
        )
        self.action_space = spaces.Discrete(len(action_names))

    @abstractmethod
    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        """The frames to study and those of the test. Only the former and the answers may depend on `secret`."""

    def _distractor(self) -> Picture:
        grid = len(self._blank) // sprites.CELL
        return sprites.draw(*sprites.Scenes.random((grid, grid), self.np_random))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._study, self._test = self._compose(self._secret_generator(options))
        self._share = 1 / sum(frame.answer is not None for frame in self._test)
        self._marks = Marksheet()
        self._time = 0
        return self._observe()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        right = False
        if self._frame.answer is not None:
            right = bool(action == self._frame.answer)
            self._marks.mark(right, [self._frame.kind] if self._frame.kind else [])
        self._time += 1
        observation, info = self._observe()
        finished = info["phase"] == "end"
        if finished:
            info |= self._marks.report()
        return observation, right * self._share, finished, False, info

    def render(self) -> Any:
        return (self._blank if self._frame.image is None else self._frame.image).copy()

    def caption(self, observation: Observation) -> str:
        words = (choices[word] for choices, word in zip(self.vocabulary, observation["words"], strict=True))
        return " ".join(filter(None, words))

    def _unworded(self, pictures: Picture) -> Observation:
        """A batch of observations that say nothing, for `labelled_observations`."""
        return {"image": pictures, "words": np.tile(self._padded([WAIT]), (len(pictures), 1))}

    def _padded(self, words: Sequence[Index]) -> NDArray[np.int64]:
        return np.array([*words] + [0] * (len(self.vocabulary) - len(words)), np.int64)

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        tested = self._time - len(self._study) - self.delay
        if self._time < len(self._study):
            phase, self._frame = "study", self._study[self._time]
        elif tested < 0:
            phase, self._frame = "delay", Frame(self._distractor(), [WAIT])
        elif tested < len(self._test):
            phase, self._frame = "question", self._test[tested]
        else:
            phase, self._frame = "end", Frame(None, [WAIT])
        return {"image": self.render(), "words": self._padded(self._frame.words)}, {"phase": phase}


def numbered(noun: str, count: int) -> list[str]:
    """A position's vocabulary: nothing, then "row 1", "row 2" and so on."""
    return ["", *(f"{noun} {number + 1}" for number in range(count))]
