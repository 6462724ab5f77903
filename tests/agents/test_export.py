"""An exported step acts as `predict` does."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from toys import Noise, play, tiny

from reconmem import make_env
from reconmem.agents.export import GreedyStep, to_onnx
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.errors import InputError

PICTURE = spaces.Dict(image=spaces.Box(0, 255, (12, 12, 3), np.uint8), word=spaces.Discrete(3, start=1))
MASKED = spaces.Dict(codes=spaces.MultiDiscrete(np.full((5, 5, 2), 3)), action_mask=spaces.Box(0, 1, (5,), np.int8))
TEXT = spaces.Text(7, charset="ab ")
STEPS = 40


def restless(space, actions=None, agent="reconstructive", **network):
    """A model whose every choice hangs on its inputs, and an environment whose episodes overflow its banks."""
    env = make_env(Noise(space, actions, length=9))
    model = tiny(env, agent, network).learn(32)
    for name, weight in model.policy.named_parameters():
        if name.endswith(("last.weight", "head.weight", "uptake")):
            weight.data.normal_(std=0.1 if "last" in name else 1)
    if agent == "reconstructive":
        model.policy.agent.head.bias.data[:3] = -1
    return model, lambda: make_env(Noise(space, actions, length=9))


def played(step, size, env):
    actions, observation, reward, state = [], env.reset(seed=0)[0], 0, np.zeros(size, np.float32)
    for _ in range(STEPS):
        parts = {name: np.asarray(part) for name, part in sorted(flatten_observation(observation).items())}
        parts = {name: part for name, part in parts.items() if f"{name}:words" not in parts}
        action, state = step(parts, np.array(reward, np.float32), state)
        actions.append(action)
        observation, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, state = env.reset()[0], np.zeros(size, np.float32)
    return actions


@pytest.mark.parametrize(
    ("space", "actions", "agent", "network"),
    [
        (PICTURE, None, "reconstructive", {"max_operations": 1, "working_capacity": 4, "reconstructive_capacity": 3}),
        (spaces.Discrete(3), spaces.Discrete(4), "reconstructive", {"max_operations": 2}),
        (None, spaces.Box(-3, 5, (2,)), "transformer", {"working_capacity": 4}),
        (MASKED, spaces.MultiDiscrete([2, 3]), "gru", {}),
    ],
)
def test_onnxruntime_takes_the_same_actions(space, actions, agent, network):
    model, make = restless(space, actions, agent, **network)
    session = onnxruntime.InferenceSession(graph := to_onnx(model))

    def step(parts, reward, state):
        return session.run(["action", "next_state"], parts | {"reward": reward, "state": state})

    expected = play(model, make(), STEPS)
    np.testing.assert_allclose(played(step, session.get_inputs()[-1].shape, make()), expected, atol=1e-4)
    assert len(np.unique(expected)) > 1
    assert b".py" not in graph


@pytest.mark.parametrize(
    ("space", "agent"),
    [(PICTURE, "reconstructive"), (None, "reconstructive"), (TEXT, "reconstructive"), (PICTURE, "mlp")],
)
def test_running_every_operation_and_keeping_the_chosen_changes_nothing(space, agent):
    model, make = restless(space, spaces.Box(-9, 9, (1,)), agent)
    module = GreedyStep(model.policy)

    def step(parts, reward, state):
        with torch.compiler._session_flags(torch.compiler._IS_EXPORTING):
            outputs = module(tuple(map(torch.tensor, parts.values())), torch.tensor(reward), torch.tensor(state))
        return [each.numpy() for each in outputs]

    np.testing.assert_allclose(played(step, sum(module.sizes), make()), play(model, make(), STEPS), atol=1e-4)


@pytest.mark.parametrize(
    ("agent", "network", "name"),
    [("ntm", {}, "the agent ntm"), ("reconstructive", {"carries_reads": True}, "carries_reads=True")],
)
def test_a_variant_that_cannot_be_exported_is_named(agent, network, name):
    with pytest.raises(InputError, match=f"cannot export {name}"):
        to_onnx(tiny(Noise(), agent, network))
