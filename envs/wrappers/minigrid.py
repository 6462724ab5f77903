"""What MiniGrid's environments and wrappers leave unsaid: which arrays hold codes, and which episodes succeed."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minigrid import wrappers
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

CELL = (len(OBJECT_TO_IDX), len(COLOR_TO_IDX), 4)  # an object, its colour, and its state or the agent's heading
SLOPE = "goal_direction"


def cell_codes(layer: gym.Env[Any, Any], box: spaces.Box, beneath: list[Any]) -> spaces.MultiDiscrete | None:
    """The categories in a `box` that `layer` has made, if it holds cells. `beneath` are those that it was given."""
    base: Any = layer.unwrapped
    if isinstance(layer, wrappers.RGBImgObsWrapper | wrappers.RGBImgPartialObsWrapper):
        return None
    if isinstance(layer, wrappers.SymbolicObsWrapper):  # a column, a row, and an object or -1
        counts = np.full(box.shape, (base.width, base.height, len(OBJECT_TO_IDX) + 1))
        return spaces.MultiDiscrete(counts, start=np.full(box.shape, (0, 0, -1)))
    if isinstance(layer, wrappers.FlatObsWrapper):  # the image, then the mission's letters as bits
        image = next((part for part in beneath if len(part.shape) == 3), None)
        if image is None:
            return None
        letters = (0, box.shape[0] - image.nvec.size)
        counts = np.pad(image.nvec.ravel(), letters, constant_values=2)
        return spaces.MultiDiscrete(counts, image.dtype, start=np.pad(image.start.ravel(), letters))
    if box.dtype.kind == "f" and (box.low.any() or box.high.max() < max(OBJECT_TO_IDX.values())):
        return None  # rescaled or normalised
    if isinstance(layer, wrappers.ViewSizeWrapper) or box.shape in [
        (base.agent_view_size, base.agent_view_size, 3),
        (base.width, base.height, 3),
    ]:
        return spaces.MultiDiscrete(np.full(box.shape, CELL), "uint8")
    return next((part for part in beneath if len(part.shape) == 3 and part.shape == box.shape), None)


class Verdict(gym.Wrapper[Any, Any, Any, Any]):
    """Goes beneath every other wrapper, where no bonus has touched the reward: MiniGrid pays for success alone."""

    won = False

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """It changes nothing, so the wrappers above it can still be remade from their spec."""
        return self.env.spec

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self.won = bool(outcome[2]) and float(outcome[1]) > 0
        return outcome


class MiniGridConventions(gym.ObservationWrapper[Any, Any, Any]):
    """Report success, and give `DirectionObsWrapper`'s infinite slope as one steeper than any other."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        lowest: Any = self
        while isinstance(lowest.env, gym.Wrapper):
            lowest = lowest.env
        if not isinstance(lowest, Verdict):
            lowest.env = lowest = Verdict(lowest.env)
        self._verdict = lowest

    def observation(self, observation: Any) -> Any:
        if isinstance(observation, dict) and SLOPE in observation:
            steepest = self.get_wrapper_attr("height")
            return {**observation, SLOPE: np.nan_to_num(observation[SLOPE], posinf=steepest, neginf=-steepest)}
        return observation

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            info = {"is_success": self._verdict.won, **info}
        return observation, reward, terminated, truncated, info
