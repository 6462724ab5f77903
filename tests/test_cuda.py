"""CUDA gives what the CPU gives. `make test-cuda` runs these, and fails if there is no GPU."""

import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import NatureCNN
from torch.testing import assert_close
from toys import AGENTS, ROOT, Noise, collected, play, tiny, vectorised

from reconmem import MemoryPPO, make_vec_env
from reconmem.agents.training.losses import ppo_loss, replay, step_log_prob
from reconmem.agents.trees import tree_map

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:RNN module weights")]

SMALL = spaces.Dict(image=spaces.Box(0, 255, (16, 16, 3), "uint8"), word=spaces.Discrete(3))
LARGE = spaces.Box(0, 255, (50, 60, 3), "uint8")
CASES = {
    **{agent: (agent, None, None, {}) for agent in AGENTS},
    "continuous": ("reconstructive", None, spaces.Box(-1, 1, (2,)), {}),
    "board": ("reconstructive", spaces.MultiDiscrete([3] * 6), spaces.MultiDiscrete([2, 3]), {}),
    "small pictures": ("reconstructive", SMALL, None, {"keeps_motion": True}),
    "large pictures": ("reconstructive", LARGE, None, {}),
    "extractor": ("lstm", LARGE, None, {"features_extractor_class": NatureCNN}),
    "the paper's": ("reconstructive", SMALL, None, {"carries_reads": True, "key": "dense", "writes_back": True}),
    "consolidated": ("reconstructive", SMALL, None, {"consolidate_after": 1, "imagines": True, "eviction": "learned"}),
}


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    """By default cuDNN rounds its inputs to 10 bits."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def trained_on_cuda(agent, observations, actions, network):
    env = vectorised(*(Noise(observations, actions, length) for length in (3, 7)))
    return tiny(env, agent, network, device="cuda").learn(48)


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_its_gradient_are_the_cpus(case):
    model = trained_on_cuda(*CASES[case])
    rollout = collected(model)

    def gradients(device):
        (batch,) = rollout.minibatches(16, None)
        batch = tree_map(lambda part: part.to(device).clone(), batch._replace(observations=None))._replace(
            observations=batch.observations
        )
        policy = model.policy.to(device)
        with policy.agent.encoder.thawed():
            loss, _ = ppo_loss(policy, batch, model.resolved_settings(), model.pace, model.num_timesteps)
            weights = list(policy.optimizer.named_parameters().values())
            return loss, torch.autograd.grad(loss, weights, materialize_grads=True)

    assert_close(gradients("cuda"), gradients("cpu"), atol=1e-3, rtol=1e-2, check_device=False)


@pytest.mark.parametrize("case", CASES)
def test_a_replay_gives_the_probabilities_that_were_collected(case):
    model = trained_on_cuda(*CASES[case])
    (batch,) = collected(model).minibatches(16, None)
    replayed = step_log_prob(model.policy, replay(model.policy, batch), batch.steps.actions)
    assert_close(replayed, batch.steps.log_prob, atol=1e-3, rtol=0)


@pytest.mark.parametrize("case", [case for case in CASES if case != "continuous"])
def test_a_checkpoint_acts_the_same_and_trains_on_either_device(case):
    _, observations, actions, network = CASES[case]
    model = trained_on_cuda(*CASES[case])
    for device in ("cpu", "cuda"):
        model.save("model")
        loaded = MemoryPPO.load("model", model.env, device, policy_kwargs=network)
        assert loaded.policy.device.type == device
        assert play(loaded, Noise(observations, actions)) == play(model, Noise(observations, actions))
        steps = model.num_timesteps
        model = loaded.learn(16, reset_num_timesteps=False)
        assert model.num_timesteps == steps + 16


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "fixtures").glob("format-*.zip")), ids=lambda path: path.stem)
def test_every_format_opens_on_cuda_with_the_same_weights(path):
    cuda, cpu = (MemoryPPO.load(path, device=device).policy.state_dict() for device in ("cuda", "cpu"))
    assert_close(cuda, cpu, atol=0, rtol=0, check_device=False)


@pytest.mark.parametrize(("space", "device"), [(None, "cpu"), (LARGE, "cuda")])
def test_only_a_large_network_goes_to_the_gpu_by_itself(space, device):
    tiny(Noise(space)).save("model")
    assert tiny(Noise(space)).policy.device.type == MemoryPPO.load("model").policy.device.type == device


def test_a_maze_is_learned_on_cuda():
    model = MemoryPPO("reconstructive", "reconmem/TMaze-v0", env_kwargs={"length": 5}, seed=0, device="cuda")
    assert evaluate_policy(model.learn(50_000), make_vec_env("reconmem/TMaze-v0", 64, {"length": 5}), 64)[0] > 0.95
