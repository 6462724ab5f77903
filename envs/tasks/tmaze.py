"""See a cue, pass down a corridor, then turn the way that the cue pointed."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import MemoryTask, Player, check_count, check_switch

NOISE_FEATURES = 4
Observation = NDArray[np.float32]


class TMaze(MemoryTask):
    """See a cue, pass down a corridor, then turn the way that the cue pointed.

    Episode: one cue step, `length` corridor steps and one choice among `arms`. The agent is carried along, so it
    cannot keep the cue in its position or its timing. With `late_cue`, the cue comes on any step before the choice.

    Observation: the cue (one-hot, on one step only), a corridor flag, a junction flag and 4 noise features.
    With `distractors`, the noise is drawn afresh from [-1, 1] on each corridor step, so it never repeats;
    otherwise it is 0.

    Action: an arm. It is ignored before the junction.

    Reward: 1 for the cued arm.
    """

    def __init__(
        self,
        length: int = 100,
        distractors: bool = False,
        arms: int = 2,
        late_cue: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        check_count("length", length, 0, 10_000_000)
        check_count("arms", arms, 2, len(sprites.SHAPES))
        check_switch("distractors", distractors)
        check_switch("late_cue", late_cue)
        self.length, self.distractors, self.arms, self.late_cue = length, distractors, arms, late_cue
        self.observation_space = spaces.Box(-1, 1, (arms + 2 + NOISE_FEATURES,), np.float32)
        self.action_space = spaces.Discrete(arms)
        self.action_names = [f"arm {arm}" for arm in range(arms)]

    @property
    def memoryless_return(self) -> float:
        return 1 / self.arms

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue = self._secret_generator(options).integers(self.arms)
        self._cue_time = self.np_random.integers(self.length + 1) if self.late_cue else 0
        self._time = 0
        return self._observe()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        finished = self._time == self.length + 1
        self._time += 1
        observation, info = self._observe()
        if finished:
            info["is_success"] = bool(action == self._cue)
        return observation, float(info.get("is_success", 0)), finished, False, info

    def render(self) -> Any:
        """Three cells, lit in turn: the cue's shape, the corridor, the junction."""
        is_cue = self._time == self._cue_time
        shown = np.array([[is_cue, self._time <= self.length and not is_cue, self._time == self.length + 1]])
        return sprites.draw(np.array([[self._cue, 0, 0]]), np.array([[0, 1, 2]]), shown)

    def scripted_player(self) -> Player:
        cue = np.zeros(self.arms)

        def play(observation: Observation) -> int:
            cue[:] += observation[: self.arms]
            return int(cue.argmax())

        return play

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        observation = np.zeros(self.arms + 2 + NOISE_FEATURES, np.float32)
        if self._time == self._cue_time:
            phase, observation[self._cue] = "cue", 1
        elif self._time <= self.length:
            phase, observation[self.arms] = "corridor", 1
            if self.distractors:
                observation[-NOISE_FEATURES:] = self.np_random.uniform(-1, 1, NOISE_FEATURES)
        elif self._time == self.length + 1:
            phase, observation[self.arms + 1] = "junction", 1
        else:
            phase = "end"
        return observation, {"phase": phase}
