"""Study tagged scenes, then say which shape stood at a given place in a given scene."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reconmem.envs import sprites
from reconmem.envs.base import MemoryTask, Player, check_count

STUDY, WAIT, ASK = range(3)
Observation = dict[str, NDArray[Any]]


class CuedRecall(MemoryTask):
    """Study tagged scenes, then say which shape stood at a given place in a given scene.

    Episode: `scenes` pictures of `grid`×`grid` random objects, each under a different one of `tags` tags; then
    `delay` untagged distractor scenes; then `questions` questions about different objects, with a blank picture.

    Observation: `image`, and `words` = [STUDY, WAIT or ASK; tag; row; column]. The last three count from 1, and
    are 0 when they do not apply.

    Action: one of the 8 shapes. It is ignored except on a question.

    Reward: 1 / `questions` for each right answer. Success is getting them all.
    """

    def __init__(
        self,
        scenes: int = 4,
        grid: int = 3,
        questions: int = 3,
        delay: int = 0,
        tags: int = 8,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        check_count("tags", tags, 1, 1000)
        check_count("scenes (each needs one of the tags)", scenes, 1, tags)
        check_count("grid", grid, 1, 16)
        check_count("questions", questions, 1, scenes * grid**2)
        check_count("delay", delay, 0, 1_000_000)
        self.scenes, self.grid, self.questions, self.delay, self.tags = scenes, grid, questions, delay, tags
        self._blank = np.zeros((grid * sprites.CELL, grid * sprites.CELL, 3), np.uint8)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, self._blank.shape, np.uint8),
            words=spaces.MultiDiscrete([3, tags + 1, grid + 1, grid + 1]),
        )
        self.action_space = spaces.Discrete(len(sprites.SHAPES))

    @property
    def memoryless_return(self) -> float:
        return 1 / len(sprites.SHAPES)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options={"shapes": [scene, row, column]}` sets what is to be remembered, and changes nothing else."""
        super().reset(seed=seed)
        shapes, colours = self._random_objects(self.scenes, self.np_random)
        self._shapes = np.asarray((options or {}).get("shapes", shapes))
        self._pictures = sprites.draw(self._shapes, colours)
        self._tags = self.np_random.permutation(self.tags)[: self.scenes] + 1
        asked = self.np_random.permutation(shapes.size)[: self.questions]
        self._asked = np.stack(np.unravel_index(asked, shapes.shape), 1)  # [question, (scene, row, column)]
        self._time = self._right = 0
        return self._observe()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        question = self._time - self.scenes - self.delay
        right = question >= 0 and bool(action == self._shapes[tuple(self._asked[question])])
        self._right += right
        self._time += 1
        observation, info = self._observe()
        finished = question == self.questions - 1
        if finished:
            info["is_success"] = self._right == self.questions
        return observation, right / self.questions, finished, False, info

    def render(self) -> Any:
        return self._image.copy()

    def scripted_player(self) -> Player:
        studied = {}

        def play(observation: Observation) -> int:
            kind, tag, row, column = observation["words"]
            if kind == STUDY:
                studied[tag] = observation["image"]
            return sprites.shape_at(studied[tag], row - 1, column - 1) if kind == ASK else 0

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: sparse scenes, and which shapes [sample, shape] occur anywhere in each."""
        rng = np.random.default_rng(seed)
        shapes, colours = self._random_objects(count, rng)
        shown = rng.random(shapes.shape) < rng.uniform(0.1, 0.6, (count, 1, 1))
        classes = np.stack([((shapes == shape) & shown).any((1, 2)) for shape in range(len(sprites.SHAPES))], 1)
        return {"image": sprites.draw(shapes, colours, shown), "words": np.tile([WAIT, 0, 0, 0], (count, 1))}, classes

    def _random_objects(self, scenes: int, rng: np.random.Generator) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        size = (scenes, self.grid, self.grid)
        return rng.integers(len(sprites.SHAPES), size=size), rng.integers(len(sprites.COLOURS), size=size)

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        question = self._time - self.scenes - self.delay
        if self._time < self.scenes:
            phase, self._image, words = "study", self._pictures[self._time], [STUDY, self._tags[self._time], 0, 0]
        elif question < 0:
            distractor = sprites.draw(*self._random_objects(1, self.np_random))[0]
            phase, self._image, words = "delay", distractor, [WAIT, 0, 0, 0]
        elif question < self.questions:
            scene, row, column = self._asked[question]
            phase, self._image, words = "question", self._blank, [ASK, self._tags[scene], row + 1, column + 1]
        else:
            phase, self._image, words = "end", self._blank, [WAIT, 0, 0, 0]
        return {"image": self._image.copy(), "words": np.array(words, np.int64)}, {"phase": phase}
