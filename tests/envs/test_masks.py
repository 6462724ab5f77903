"""Any action mask is obeyed, or refused by name."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import Noise, play, tiny

from reconmem import make_env
from reconmem.errors import InputError

BITS, PAIR = spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])
PAIR_MASK = (np.int8([0, 1]), np.int8([0, 0, 1]))


class Fixed(Noise):
    """Gives one mask, in the place that `where` names."""

    def __init__(self, action_space, mask, where):
        super().__init__(action_space=action_space, length=3)
        self.mask, self.where = mask, where
        if where in ("method", "attribute"):
            self.action_masks = (lambda: mask) if where == "method" else mask
        if where == "nested":
            masks = spaces.Tuple(spaces.MultiBinary(len(part)) for part in mask)
            self.observation_space = spaces.Dict(player=spaces.Dict(action_mask=masks))
            self.observation_space.sample = lambda: {"player": {"action_mask": mask}}

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": self.mask} if self.where == "info" else {}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.mask} if self.where in ("info", "late") else {}


@pytest.mark.parametrize(
    ("action_space", "mask", "where", "only"),
    [
        (BITS, [True, False, False, True], "method", [0, 1]),
        (BITS, np.array([[0, 1], [1, 0]]), "info", [1, 0]),
        (spaces.MultiBinary((2, 2)), np.eye(2)[[[0, 0], [1, 0]]], "attribute", [[0, 0], [1, 0]]),
        (PAIR, PAIR_MASK, "info", [1, 2]),
        (PAIR, PAIR_MASK, "nested", [1, 2]),
    ],
)
def test_only_allowed_actions_are_sent(action_space, mask, where, only):
    env = Fixed(action_space, mask, where)
    play(tiny(env, "mlp").learn(16), make_env(env), deterministic=False)
    assert all(action.tolist() == only for action in env.actions)


@pytest.mark.parametrize(
    ("action_space", "mask", "where", "message"),
    [
        (BITS, [1, 0], "method", r"2 entries, but MultiBinary\(2\) needs 4"),
        (spaces.Discrete(3), [1], "info", "1 entries"),
        (spaces.Discrete(3), PAIR_MASK, "nested", "5 entries"),
        (spaces.Discrete(2), [0, -np.inf], "method", "1 where allowed"),
        (spaces.Discrete(2), [0, 1], "late", "from the first reset"),
        (spaces.Box(0, 1, (2,)), [0, 1], "method", "cannot apply to Box"),
        (spaces.Box(0, 1, (2,)), [0, 1], "info", "cannot apply to Box"),
    ],
)
def test_other_masks_are_refused(action_space, mask, where, message):
    with pytest.raises(InputError, match=message):
        tiny(Fixed(action_space, mask, where), "mlp").learn(8)


def test_an_agent_obeys_a_mask_that_it_did_not_train_with():
    model, env = tiny(Noise(action_space=BITS), "mlp").learn(8), Fixed(BITS, [1, 0, 0, 1], "method")
    model.set_env(env)
    play(model.learn(8), make_env(env), deterministic=False)
    assert all(action.tolist() == [0, 1] for action in env.actions)
