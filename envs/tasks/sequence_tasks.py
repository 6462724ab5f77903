"""Copy, repeat copy and associative recall (Graves et al. 2014), paid by reward."""

import itertools
from abc import abstractmethod
from statistics import mean
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reconmem.envs import sequences
from reconmem.envs.sequences import REPEATS_SCALE, Sequences
from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import MemoryTask, Player, check_count

MAX_BITS = 10
MAX_LENGTH = 1000
Vector = NDArray[np.float32]


class SequenceTask(MemoryTask):
    """Vectors to study, then `delay` blanks, then a cue, then a blank for each answer.

    Observation: `bits` values, each −1 or 1, then two flags. A blank is all 0.

    Action: a vector, as the number that its bits spell, lowest first.

    Reward: an equal share of 1 for each vector that is wholly right. Success is getting them all.
    """

    cue_length = 1

    def __init__(self, bits: int, delay: int, render_mode: str | None, highest_flag: float = 1) -> None:
        super().__init__(render_mode)
        check_count("bits", bits, 1, MAX_BITS)
        check_count("delay", delay, 0, 1_000_000)
        self.bits, self.delay = bits, delay
        self.observation_space = spaces.Box(-1, max(1, highest_flag), (bits + 2,), np.float32)
        self.action_names = [f"{number:0{bits}b}"[::-1] for number in range(2**bits)]
        self.action_space = spaces.Discrete(len(self.action_names))

    @property
    def memoryless_return(self) -> float:
        return 1 / 2**self.bits

    @abstractmethod
    def _generate(self, secret: np.random.Generator) -> Sequences:
        """A batch of one. Only what is studied, and the answers, may depend on `secret`."""

    @abstractmethod
    def _solve(self, seen: list[Vector]) -> list[int] | None:
        """The answers, once the cue is among the observations `seen`, which leave out blanks."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        shown, answers = self._generate(self._secret_generator(options))
        self._shown, self._answers = shown[:, 0], [spelled(answer) for answer in answers[:, 0]]
        self._time = self._right = 0
        return self._observe()

    def step(self, action: int) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        due = self._time - self.delay - len(self._shown)
        right = due >= 0 and bool(action == self._answers[due])
        self._right += right
        self._time += 1
        observation, info = self._observe()
        if finished := due + 1 == len(self._answers):
            info = {"phase": "end", "is_success": self._right == len(self._answers)}
        return observation, right / len(self._answers), finished, False, info

    def _observe(self) -> tuple[Vector, dict[str, Any]]:
        studied, undelayed = len(self._shown) - self.cue_length, self._time - self.delay
        phase = "study" if self._time < studied else "delay" if undelayed < studied else "question"
        row = self._time if phase == "study" else undelayed
        is_blank = phase == "delay" or row >= len(self._shown)
        return np.zeros(self.bits + 2, np.float32) if is_blank else self._shown[row].copy(), {"phase": phase}

    def render(self) -> Any:
        """A column of the bits in white and blue, over the flags in red."""
        values = self._observe()[0]
        colours = np.zeros((len(values), 3), np.uint8)
        colours[values > 0], colours[values < 0] = sprites.PALETTE[-1], sprites.PALETTE[2]
        colours[self.bits :][values[self.bits :] > 0] = sprites.PALETTE[0]
        return colours[:, None].repeat(sprites.CELL, 0).repeat(sprites.CELL * len(values), 1)

    def scripted_player(self) -> Player:
        seen: list[Vector] = []
        answers: list[int] = []

        def play(observation: Vector) -> int:
            if observation.any():
                seen.append(observation)
                answers[:] = self._solve(seen) or ()
                return 0
            return answers.pop(0) if answers else 0

        return play

    def _draw(self, low: int, high: int) -> int:
        return int(self.np_random.integers(low, high + 1))


class Copy(SequenceTask):
    """Watch a sequence of bit vectors, then give it back.

    Episode: `min_length` to `max_length` vectors, then a flag.
    """

    def __init__(
        self, bits: int = 3, min_length: int = 1, max_length: int = 8, delay: int = 0, render_mode: str | None = None
    ) -> None:
        check_span("length", min_length, max_length, 1, MAX_LENGTH)
        self.lengths = min_length, max_length
        super().__init__(bits, delay, render_mode)

    def _generate(self, secret: np.random.Generator) -> Sequences:
        return sequences.copy(secret, 1, self.bits, self._draw(*self.lengths))

    def _solve(self, seen: list[Vector]) -> list[int] | None:
        return [*map(spelled, seen[:-1])] if seen[-1][-2] else None


class RepeatCopy(SequenceTask):
    """Watch a sequence of bit vectors, then give it back a given number of times.

    Episode: `min_length` to `max_length` vectors, then a flag. The second flag holds a quarter of the count, which is
    from `min_repeats` to `max_repeats`. One more action says that the repeats are over.
    """

    def __init__(
        self,
        bits: int = 3,
        min_length: int = 1,
        max_length: int = 4,
        min_repeats: int = 1,
        max_repeats: int = 3,
        delay: int = 0,
        render_mode: str | None = None,
    ) -> None:
        check_span("length", min_length, max_length, 1, MAX_LENGTH)
        check_span("repeats", min_repeats, max_repeats, 1, MAX_LENGTH)
        self.lengths, self.repeats = (min_length, max_length), (min_repeats, max_repeats)
        super().__init__(bits, delay, render_mode, highest_flag=max_repeats / REPEATS_SCALE)
        self.action_names = [*self.action_names, "over"]
        self.action_space = spaces.Discrete(len(self.action_names))

    @property
    def memoryless_return(self) -> float:
        """The better of always saying that it is over, and always giving one vector."""
        sizes = itertools.product(*(range(low, high + 1) for low, high in (self.lengths, self.repeats)))
        last_share = mean(1 / (length * repeats + 1) for length, repeats in sizes)
        return max(last_share, (1 - last_share) / 2**self.bits)

    def _generate(self, secret: np.random.Generator) -> Sequences:
        return sequences.repeat_copy(secret, 1, self.bits, self._draw(*self.lengths), self._draw(*self.repeats))

    def _solve(self, seen: list[Vector]) -> list[int] | None:
        repeats = round(seen[-1][-1] * REPEATS_SCALE)
        return [*map(spelled, seen[:-1])] * repeats + [2**self.bits] if repeats else None


class AssociativeRecall(SequenceTask):
    """Watch a list of items, then give the one that came after a given item.

    Episode: `min_items` to `max_items` different items, each the first flag and then `item_length` vectors. The cue is
    any of them but the last, between two of the second flag.
    """

    def __init__(
        self,
        bits: int = 3,
        item_length: int = 1,
        min_items: int = 2,
        max_items: int = 6,
        delay: int = 0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(bits, delay, render_mode)
        check_count("item_length", item_length, 1, 6)
        self.kinds = 2 ** (bits * item_length)
        check_span("items", min_items, max_items, 2, min(self.kinds, MAX_LENGTH))
        self.items, self.item_length, self.cue_length = (min_items, max_items), item_length, item_length + 2

    def _generate(self, secret: np.random.Generator) -> Sequences:
        query = self.np_random.integers(self.kinds, size=1)
        return sequences.associative_recall(secret, 1, self.bits, self._draw(*self.items), self.item_length, query)

    def _solve(self, seen: list[Vector]) -> list[int] | None:
        if sum(vector[-1] for vector in seen) < 2:
            return None
        *items, query = np.reshape([spelled(vector) for vector in seen if vector[0]], (-1, self.item_length)).tolist()
        return items[items.index(query) + 1]


def spelled(vector: NDArray[Any]) -> int:
    return sum(1 << place for place, bit in enumerate(vector.tolist()) if bit > 0)


def check_span(noun: str, low: int, high: int, least: int, most: int) -> None:
    check_count(f"max_{noun}", high, least, most)
    check_count(f"min_{noun}", low, least, high)
