"""Any observation and action space."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import AGENTS, Noise, play, tiny

from reconmem import MemoryPPO, make_env
from reconmem.agents.networks.observations import ObservationReader, Part
from reconmem.envs.wrappers.text import encode_text
from reconmem.errors import InputError

shapes = st.lists(st.integers(1, 6), max_size=3).map(tuple)
starts = st.integers(-3, 3)
discrete = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=starts),
    st.builds(lambda shape, n, start: spaces.MultiDiscrete(np.full(shape, n), start=np.full(shape, start)),
              shapes.filter(len), st.integers(1, 4), starts),
    st.builds(spaces.MultiBinary, st.integers(1, 5) | shapes.filter(len)),
)  # fmt: skip
boxes = st.one_of(
    st.builds(spaces.Box, st.sampled_from([-np.inf, -2]), st.sampled_from([np.inf, 1e4]), shapes,
              st.sampled_from([np.float32, np.float64])),
    st.builds(spaces.Box, st.just(0), st.just(9), shapes, st.sampled_from([np.uint8, np.int64])),
)  # fmt: skip
pictures = st.builds(spaces.Box, st.just(0), st.just(255), st.tuples(*[st.integers(1, 30)] * 3), st.just(np.uint8))
observation_spaces = st.recursive(
    discrete | boxes | pictures | st.builds(spaces.Text, st.just(8)),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["a", "b.c", "é"]), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(observation_spaces, discrete | boxes, st.sampled_from(AGENTS))
def test_any_spaces_train_predict_save_and_load(observation_space, action_space, agent):
    model = tiny(Noise(observation_space, action_space), agent).learn(16)
    model.save("model")
    env = Noise(observation_space, action_space)
    assert play(MemoryPPO.load("model", env), env, steps=6) == play(model, env, steps=6)


class OnePixel(Noise):
    def __init__(self, shape, pixel):
        super().__init__(spaces.Box(0, 255, shape, np.uint8))
        picture = np.zeros(shape, np.uint8)
        picture[pixel] = 255
        self.observation_space.sample = lambda: picture


@pytest.mark.parametrize(
    ("shape", "pixel", "channels"),
    [
        *((shape, (1, 2, 0), "auto") for shape in [(3, 3, 3), (7, 7, 3), (7, 7, 20), (56, 56, 3), (84, 84, 1)]),
        ((3, 64, 64), (0, 1, 2), "auto"),
        ((20, 7, 7), (0, 1, 2), "auto"),
        ((9, 12), (1, 2), "auto"),
        ((4, 3, 8, 8), (0, 0, 1, 2), "auto"),
        ((4, 8, 8, 3), (0, 1, 2, 0), "auto"),
        ((3, 3, 3), (0, 1, 2), "first"),
        ((3, 64, 64), (1, 2, 0), "last"),
    ],
)
def test_a_pixel_reaches_the_encoder_where_it_was_lit(shape, pixel, channels):
    env, lit = OnePixel(shape, pixel), []
    model = tiny(env, policy_kwargs={"channels": channels})
    model.policy.agent.encoder.register_forward_pre_hook(
        lambda _, inputs: lit.append(inputs[0][0][0].nonzero().tolist())
    )
    model.learn(8)
    while_learning = len(lit)
    model.predict(env.reset()[0])
    assert len(lit) > while_learning > 0
    assert lit == [[[0, 1, 2]]] * len(lit)


def unbounded(*shape):
    return spaces.Box(-np.inf, np.inf, shape)


@pytest.mark.parametrize(
    ("space", "shape", "by_shape_alone"),
    [
        (unbounded(5, 7), (35,), (1, 5, 7)),  # days × columns
        (unbounded(30, 30), (900,), (1, 30, 30)),
        (unbounded(5, 7, 1), (35,), (1, 5, 7)),
        (unbounded(3, 5, 7), (105,), (3, 5, 7)),
        (spaces.Box(0, 10**7, (5, 7), np.int64), (35,), (1, 5, 7)),
        (spaces.Box(0, np.float32([range(1, 65)] * 64)), (4096,), (1, 64, 64)),
        (spaces.Box(-1, 1, (8, 6)), (48,), (1, 8, 6)),  # a stack of vectors
        (spaces.Box(0, 1, (28, 28)), (1, 28, 28), (1, 28, 28)),
        (unbounded(84, 84), (1, 84, 84), (1, 84, 84)),  # a normalised frame
        (unbounded(7, 7, 20), (20, 7, 7), (20, 7, 7)),
        (spaces.MultiBinary((6, 7)), (1, 6, 7), (1, 6, 7)),
        (spaces.Box(0, 255, (4, 3, 8, 8), np.uint8), (12, 8, 8), (768,)),
        (spaces.MultiDiscrete(np.full((6, 7), 3)), (3, 6, 7), (3, 6, 7)),
        (spaces.MultiDiscrete([[2, 3]] * 4), (20,), (3, 4, 2)),
        (spaces.MultiDiscrete(np.full((4, 9, 9), 3)), (12, 9, 9), (27, 4, 9)),
        (spaces.MultiDiscrete(np.full((2, 7, 7, 2), (2, 3))), (10, 7, 7), (490,)),
    ],
)
def test_tables_are_told_from_pictures_and_grids(space, shape, by_shape_alone):
    for by_shape, expected in ((False, shape), (True, by_shape_alone)):
        assert Part("part", space, "auto", by_shape).read(space.sample()[None]).shape == (1, *expected)


def test_naming_the_channels_makes_three_axes_a_picture_and_leaves_a_table_alone():
    assert Part("part", unbounded(3, 5, 7), "first").shape == (3, 5, 7)
    assert Part("part", unbounded(5, 7), "first").shape == (35,)
    assert Part("part", unbounded(3, 5, 7), "last", by_shape=True).shape == (7, 3, 5)


def test_discrete_spaces_keep_their_start():
    env = Noise(spaces.Discrete(3, start=2), spaces.Discrete(3, start=-1))
    model = tiny(env).learn(64)
    assert set(env.actions) == set(play(model, env, 50, deterministic=False)) == {-1, 0, 1}
    assert torch.equal(model.policy.reader.inputs({"observation": np.array([2, 3, 4])})[0], torch.eye(3))


def test_dict_order_does_not_matter():
    parts = [("b", spaces.Box(0, 1, (2,))), ("a", spaces.Discrete(3))]
    readers = [ObservationReader(spaces.Dict(order), "auto") for order in (parts, parts[::-1])]
    for reader in readers:
        assert reader.inputs({"b": np.array([[0.5, 0.25]]), "a": np.array([1])})[0].tolist() == [[0, 1, 0, 0.5, 0.25]]


@pytest.mark.parametrize(
    ("observation_space", "action_space", "name"),
    [
        (spaces.Dict(notes=spaces.Sequence(spaces.Discrete(2))), None, "'notes', a Sequence"),
        (spaces.Graph(spaces.Discrete(2), None), None, "Graph"),
        (spaces.OneOf([spaces.Discrete(2)]), None, "OneOf"),
        (None, spaces.Dict(move=spaces.Discrete(2)), "Dict"),
        (None, spaces.Text(3), "Text"),
    ],
)
def test_other_spaces_are_refused_by_name(observation_space, action_space, name):
    with pytest.raises(InputError, match=name):
        tiny(Noise(observation_space, action_space))


def test_unwrapped_minigrid_trains_on_categories():
    env = gym.make("MiniGrid-MemoryS7-v0")
    model = tiny(env).learn(16)
    model.save("model")
    assert play(MemoryPPO.load("model"), env) == play(model, env)
    image = env.reset(seed=0)[0]["image"]
    planes = model.policy.reader.spatial[0].read(image[None])[0]
    assert planes.unique().tolist() == [0, 1]
    assert np.array_equal(planes[:11].argmax(0), image[..., 0])


def test_a_varying_mission_reaches_the_agent():
    env = gym.make("MiniGrid-Fetch-5x5-N2-v0")
    model = tiny(env).learn(8)
    observation, _ = env.reset(seed=0)
    red, blue = (model.predict({**observation, "mission": f"get a {colour} key"})[1] for colour in ("red", "blue"))
    assert not torch.allclose(red.agent.controller[0], blue.agent.controller[0])


def test_text_codes_keep_word_order_and_likeness():
    red, swapped, unrelated = map(encode_text, ["red key blue ball", "blue key red ball", "open the door"])
    assert red @ red > red @ swapped > 3 * abs(red @ unrelated)


class Masked(Noise):
    """Insists that its mask is obeyed. `where` says how the mask is given."""

    def __init__(self, where):
        super().__init__(action_space=spaces.Discrete(4, start=1))
        self.where = where
        if where == "observation":
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=spaces.MultiBinary(4))
        if where == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def _masked(self, observation):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        if self.where == "observation":
            observation["action_mask"] = self.mask
        return observation, {"action_mask": self.mask} if self.where == "info" else {}

    def reset(self, seed=None, options=None):
        return self._masked(super().reset(seed=seed)[0])

    def step(self, action):
        assert self.mask[action - 1]
        observation, reward, terminated, truncated, _ = super().step(action)
        observation, info = self._masked(observation)
        return observation, reward, terminated, truncated, info


@pytest.mark.parametrize("where", ["observation", "info", "method"])
@pytest.mark.parametrize("deterministic", [True, False])
def test_masked_actions_are_never_taken(where, deterministic):
    trained_on, tested_on = Masked(where), Masked(where)
    evaluate_policy(tiny(trained_on).learn(64), make_env(tested_on), deterministic=deterministic)
    assert len(trained_on.actions) > 64
    assert len(tested_on.actions) == 50


@pytest.mark.parametrize("where", ["info", "method"])
@pytest.mark.parametrize("vector_class", [DummyVecEnv, gym.vector.SyncVectorEnv])
def test_a_mask_that_a_vector_environment_hides_is_an_error(where, vector_class):
    with pytest.raises(InputError, match=r"action mask.*make_env"):
        tiny(vector_class([lambda: Masked(where)])).learn(8)
    assert tiny(vector_class([lambda: make_env(Masked(where))])).learn(8).num_timesteps == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(4),), r"shape \(4,\), not \(3,\)"),
        ((np.full(3, np.nan),), "not finite"),
        ((np.zeros((2, 3)), None, [True]), "episode_start is for 1 environments"),
    ],
)
def test_predict_names_a_bad_argument(arguments, message):
    with pytest.raises(InputError, match=message):
        tiny(Noise()).predict(*arguments)
