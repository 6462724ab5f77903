"""What the tasks that play somebody else's questions have in common."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import spaces

from reconmem.envs.tasks.marks import Marksheet


class Prompt(NamedTuple):
    observation: Any
    answers: Container[int] = ()  # the actions that are right; none, if the step is not scored
    kinds: Sequence[str] = ()  # questions of one kind are also scored on their own


class Exam(gym.Env[Any, Any], ABC):
    """A fixed run of prompts. Actions change nothing but the reward.

    Reward: an equal share of 1 for each right answer. Success is getting them all. The last `info["scores"]` holds
    the accuracy on each kind of question.
    """

    def __init__(self, observations: spaces.Space[Any], action_names: Sequence[str]) -> None:
        self.observation_space, self.action_space = observations, spaces.Discrete(len(action_names))
        self.action_names = action_names

    @abstractmethod
    def _compose(self) -> list[Prompt]: ...

    @abstractmethod
    def _blank(self) -> Any:
        """The observation after the last prompt."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._prompts, self._time = [*self._compose(), Prompt(self._blank())], 0
        self._share = 1 / sum(bool(prompt.answers) for prompt in self._prompts)
        self._marks = Marksheet()
        return self._observe()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, answers, kinds = self._prompts[self._time]
        right = int(action) in answers
        if answers:
            self._marks.mark(right, kinds)
        self._time += 1
        observation, info = self._observe()
        finished = self._time == len(self._prompts) - 1
        if finished:
            info |= self._marks.report()
        return observation, right * self._share, finished, False, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        prompt = self._prompts[self._time]
        return prompt.observation, {"phase": "question" if prompt.answers else "study"}
