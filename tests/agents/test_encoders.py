"""Encoders inside an agent: strides for large pictures, learning from reward, and a user's features extractor."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn
from torch.nn.grad import conv2d_input
from torch.testing import assert_close
from toys import AGENTS, Noise, collected, play, tiny, vectorised

from reconmem import MemoryPPO
from reconmem.agents.models.base import LOOK, RECONSTRUCTIVE
from reconmem.agents.training.losses import replay, step_log_prob
from reconmem.errors import InputError
from reconmem.memory.encoders.encoder import Encoder
from reconmem.memory.encoders.strided import StridedBranch

LARGE = spaces.Box(0, 255, (50, 60, 3), np.uint8)
RECALL = "reconmem/CuedRecall-v0"
pytestmark = pytest.mark.filterwarnings("ignore:a features extractor has no decoder")


def moved(model):
    """The names of the encoder's weights that one more rollout changes."""
    encoder = model.learn(16).policy.agent.encoder
    before = {name: weight.clone() for name, weight in encoder.named_parameters()}
    model.learn(32, reset_num_timesteps=False)
    return {name for name, weight in encoder.named_parameters() if not torch.equal(weight, before[name])}


@pytest.mark.parametrize("shape", [(3, 84, 84), (1, 50, 61), (4, 51, 3), (3, 210, 160)], ids=str)
def test_strides_see_every_pixel_and_reverse_by_their_transpose(shape):
    branch = StridedBranch(shape, 8)
    assert branch.top_shape[0] == 8
    assert max(branch.top_shape[1:]) <= 6
    for layer in branch.layers:
        filters, units = layer.filters, torch.rand(2, *layer.shape)
        geometry = filters.stride, filters.padding
        assert layer(torch.rand(2, *layer.input_shape))[0].shape == units.shape
        transposed = conv2d_input((2, *layer.input_shape), filters.weight, units, *geometry)
        assert_close(layer.reverse(units, None), transposed, atol=1e-4, rtol=1e-4)
        assert transposed.ne(0).all()


def test_a_fixed_background_is_nothing_and_a_new_bright_thing_stays_in_range():
    branch, background = StridedBranch((3, 50, 50), 8), torch.randint(9, (1, 3, 50, 50), dtype=torch.uint8)
    branch.fit_input(background.expand(5, -1, -1, -1))
    assert not branch.normalise(background).any()
    assert branch.normalise(background + 240).unique().tolist() == [240 / 64]


@pytest.mark.parametrize(("space", "trains"), [(LARGE, True), (LARGE, False), (spaces.Box(0, 1, (16, 16, 3)), True)])
def test_a_replay_need_not_decode_again_to_give_what_was_collected(space, trains, monkeypatch):
    env = vectorised(Noise(space, length=3), Noise(space, length=7))
    model = tiny(env, learning_rate=0.01, trains_encoder=trains).learn(32)
    rollout = collected(model)
    (batch,), (again,) = (rollout.minibatches(16, None) for _ in range(2))
    assert {LOOK, RECONSTRUCTIVE} <= set(batch.steps.operations.unique().tolist())
    decoded = replay(model.policy, again._replace(steps=again.steps._replace(recalled=None)))
    monkeypatch.delattr(Encoder, "decode")
    quick = replay(model.policy, batch)
    for decision in (decoded, quick):
        assert_close(
            step_log_prob(model.policy, decision, batch.steps.actions), batch.steps.log_prob, atol=1e-4, rtol=0
        )
    (gradient,) = torch.autograd.grad(quick.distribution[..., 0].sum(), model.policy.agent.key_code[2].weight)
    assert gradient.any()


@pytest.mark.parametrize(
    ("env", "settings", "learns"),
    [
        (lambda: Noise(LARGE), {}, True),
        (lambda: Noise(LARGE), {"trains_encoder": False}, False),
        (lambda: RECALL, {}, False),
        (lambda: RECALL, {"env_kwargs": {"grid": 7}}, False),  # large, but it offers labels
        (lambda: RECALL, {"trains_encoder": True}, True),
    ],
)
def test_the_encoder_of_a_large_picture_keeps_learning_unless_labels_taught_it(env, settings, learns):
    assert bool(moved(tiny(env(), **settings))) == learns


def test_reward_alone_moves_the_encoder(monkeypatch):
    monkeypatch.setattr("reconmem.agents.training.update.train_encoder_further", lambda *args: {})
    model = tiny(Noise(LARGE), "lstm")
    assert moved(model) == dict(model.policy.agent.encoder.named_parameters()).keys()


def test_a_rollout_keeps_large_pictures_as_bytes_and_no_traces_but_the_banks():
    rollout = tiny(Noise(LARGE)).learn(16).rollout_buffer
    assert rollout.observations[0]["observation"].dtype == np.uint8
    assert rollout.steps.situation.percept.trace.units.numel() == 0
    assert rollout.states.traces.units.dtype == torch.bfloat16


class Spy(nn.Module):
    """Half frozen, and not one of Stable-Baselines3's classes."""

    def __init__(self, space, features=5):
        super().__init__()
        self.space, self.frozen, self.free = space, nn.Linear(space.shape[-1], 4), nn.Linear(4, features)
        self.frozen.requires_grad_(False)
        self.dropout = nn.Dropout()

    def forward(self, observations):
        self.seen = observations
        return self.dropout(self.free(self.frozen(observations))).flatten(1, -2).mean(1)


def with_extractor(env, kind, agent="reconstructive", **keywords):
    return tiny(env, agent, {"features_extractor_class": kind, "features_extractor_kwargs": keywords})


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_trains_an_extractor_but_not_its_frozen_part(agent):
    assert {name.split(".")[-2] for name in moved(with_extractor(Noise(LARGE), Spy, agent))} == {"free"}


@pytest.mark.parametrize("env", [Noise(LARGE), ImgObsWrapper(gym.make("MiniGrid-MemoryS7-v0"))], ids=["pixels", "grid"])
def test_an_extractor_is_shown_what_stable_baselines3_would_show_it(env):
    model, (observation, _) = with_extractor(env, Spy), env.reset(seed=0)
    model.predict(observation)
    spy = model.policy.reader.extractor.module
    assert spy.space == spaces.Box(0, 255, np.roll(observation.shape, 1).tolist(), np.uint8)
    assert_close(spy.seen[0], torch.tensor(observation).permute(2, 0, 1) / 255)


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (LARGE, NatureCNN),
        (spaces.Dict(image=LARGE, word=spaces.Discrete(3), codes=spaces.MultiDiscrete([2, 3])), CombinedExtractor),
        (spaces.Discrete(4), FlattenExtractor),
    ],
)
def test_an_extractor_is_saved_as_weights_and_its_class_is_passed_again(space, kind):
    model = with_extractor(Noise(space), kind).learn(32)
    model.save("model")
    with pytest.raises(InputError, match=f"{kind.__name__}, which is code: pass features_extractor_class to load"):
        MemoryPPO.load("model")
    loaded = MemoryPPO.load("model", Noise(space), policy_kwargs={"features_extractor_class": kind})
    assert play(loaded, Noise(space)) == play(model, Noise(space))
    assert loaded.learn(8, reset_num_timesteps=False).num_timesteps == 40


def test_an_extractors_keywords_are_saved_unless_they_are_code():
    with_extractor(Noise(LARGE), Spy, features=7).save("data")
    loaded = MemoryPPO.load("data", policy_kwargs={"features_extractor_class": Spy})
    assert loaded.policy.agent.encoder.embedding_size == 7
    keywords = {
        "features_extractor_class": lambda space, inner: inner(space),
        "features_extractor_kwargs": {"inner": Spy},
    }
    tiny(Noise(LARGE), policy_kwargs=keywords).save("code")
    with pytest.raises(InputError, match="pass features_extractor_kwargs to load"):
        MemoryPPO.load("code", policy_kwargs={"features_extractor_class": Spy})
    assert MemoryPPO.load("code", policy_kwargs=keywords).policy.agent.encoder.embedding_size == 5


def test_an_extractor_leaves_only_the_working_read_and_says_so():
    with pytest.warns(UserWarning, match="the look and reconstructive read are off"):
        model = with_extractor(Noise(LARGE), Spy)
    assert not {LOOK, RECONSTRUCTIVE} & set(model.learn(16).rollout_buffer.steps.operations.unique().tolist())


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"features_extractor_class": nn.Identity}, r"must return \[batch, feature\].* \(2, 3, 50, 60\)"),
        ({"features_extractor_class": nn.Flatten()}, "must be a class"),
        ({"features_extractor_kwargs": {"features": 3}}, "must be a class"),
        ({"features_extractor_class": Spy, "key": "dense"}, "key has no effect here: it needs an encoder with a"),
    ],
)
def test_a_bad_extractor_is_refused(network, message):
    with pytest.raises(InputError, match=message):
        tiny(Noise(LARGE), policy_kwargs=network)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, pictures):
        self.seen = pictures
        return (pictures + self.filters(pictures).tanh()).mean(2)


@pytest.mark.parametrize("encoder", [Residual, Residual(), nn.Sequential(Residual(), nn.GELU())], ids=type)
def test_any_module_is_an_encoder_of_the_pictures_and_is_passed_again_to_load(encoder):
    env = Noise(spaces.Dict(image=LARGE, word=spaces.Discrete(3)))
    with pytest.warns(UserWarning, match="the look and reconstructive read are off"):
        model = tiny(env, policy_kwargs={"encoder": encoder})
    assert model.policy.agent.encoder.embedding_size == 3 * 60 + 3
    assert {name.split(".")[-2] for name in moved(model)} == {"filters"}
    model.save("model")
    with pytest.raises(InputError, match="which is code: pass encoder to load"):
        MemoryPPO.load("model")
    assert play(MemoryPPO.load("model", policy_kwargs={"encoder": encoder}), env) == play(model, env)


def test_such_a_module_gets_pixels_from_0_to_1_with_channels_first():
    model, picture = tiny(Noise(LARGE), "lstm", {"encoder": Residual}), LARGE.sample()
    model.predict(picture)
    assert_close(model.policy.reader.extractor.module.seen[0], torch.tensor(picture).permute(2, 0, 1) / 255)
