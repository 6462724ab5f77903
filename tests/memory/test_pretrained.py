"""Encoders made of other people's networks."""

import logging

import gymnasium as gym
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from torch import nn
from torch.testing import assert_close
from toys import Noise, play, tiny

from reconmem import MemoryPPO, PhotoMemory
from reconmem.errors import InputError
from reconmem.memory.encoders.encoder import Encoder
from reconmem.memory.encoders.networks import folded
from reconmem.memory.encoders.pretrained import PretrainedBranch, design, pretrained_parameters
from reconmem.memory.encoders.stages import Residual

PICTURES = spaces.Box(0, 255, (32, 32, 3), "uint8")


def branch_of(network, shape, **options):
    branch = PretrainedBranch(design(network), shape, **options)
    branch.take(pretrained_parameters(network, None))
    return branch


def small_network():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, 3, stride=2), nn.ReLU(), nn.Conv2d(6, 6, 1), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 2)),
    )


def test_vgg_has_the_papers_six_shapes():
    with torch.device("meta"):
        shapes = [layer.shape for layer in PretrainedBranch("vgg16", (3, 224, 224)).layers]
    assert shapes == [(64, 112, 112), (128, 56, 56), (256, 28, 28), (512, 14, 14), (512, 7, 7), (1000,)]


def test_a_sequential_computes_what_it_did_and_keeps_a_layer_for_each_stage():
    network, pictures = small_network(), torch.rand(2, 3, 16, 16)
    branch = branch_of(network, (3, 16, 16))
    units, switches = branch(branch.normalise(255 * pictures))
    assert [each.shape[1:] for each in units] == [(4, 8, 8), (6, 3, 3), (6, 1, 1), (5,), (2,)]
    assert (len(switches), branch.top) == (1, 1)
    assert_close(units[-1], network(pictures))
    assert all(parameter.requires_grad for parameter in network.parameters())


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv2d(2, 4, 3, stride=2, groups=2, dilation=2), nn.MaxPool2d(3, 2, 1)],
        lambda: [nn.Conv2d(2, 3, 3, padding="same", padding_mode="reflect"), nn.AvgPool2d(2, ceil_mode=True)],
        lambda: [nn.MaxPool2d((2, 3), ceil_mode=True), nn.Conv2d(2, 3, (1, 2), bias=False), nn.AdaptiveMaxPool2d(2)],
        lambda: [nn.Conv2d(2, 3, 4, stride=3), nn.AdaptiveAvgPool2d((2, 3)), nn.Flatten(), nn.Linear(18, 4)],
    ],
)
def test_without_relus_the_decoder_is_the_transpose_that_autograd_finds(layers):
    network, picture = nn.Sequential(*layers()), torch.randn(2, 2, 14, 17, requires_grad=True)
    output = network(picture)
    (expected,) = torch.autograd.grad(output, picture, output)
    encoder = Encoder([branch_of(network, (2, 14, 17))])
    trace = encoder.encode([picture.detach()]).trace
    top = torch.arange(trace.units.shape[1]) >= sum(encoder.unit_counts[:-1])
    assert_close(encoder.decode(trace, top[None].float())[0], expected, atol=1e-5, rtol=1e-4)


def test_a_residual_block_is_transposed_along_both_paths():
    with torch.device("meta"):
        block = Residual((1, 1, 2), [nn.Conv2d(1, 1, 1), nn.ReLU(), nn.Conv2d(1, 1, 1)], [])
    first, _, second = block.to_empty(device="cpu").requires_grad_(False).body.steps
    first.weight.fill_(2)
    second.weight.fill_(3)
    assert block.reverse(torch.tensor([[[[1.0, -1]]]])).flatten().tolist() == [2 * 3 + 1, 0 - 1]


def test_a_folded_convolution_does_what_it_and_its_batch_norm_did():
    pair = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3)).eval()
    for tensor in (pair[1].weight, pair[1].bias, pair[1].running_mean, pair[1].running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    pictures = torch.randn(1, 2, 5, 5)
    assert_close(nn.functional.conv2d(pictures, *folded(pair.state_dict(), "0", "1")), pair(pictures))


def test_resnet_gives_the_class_scores_that_timm_gives():
    """The figures are from timm's own resnet18.a1_in1k, on this input."""
    signal = torch.arange(3 * 64 * 64).view(1, 3, 64, 64).square().remainder(101) / 25 - 2
    scores = branch_of("resnet18", (3, 64, 64))(signal)[0][-1]
    assert scores[0, :4].tolist() == pytest.approx([-4.7777, -8.7193, -7.4323, -10.1775], abs=1e-3)


class Sneaky(nn.Conv2d):
    pass


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)], r"encoder\[1\] is a BatchNorm2d"),
        ([nn.Sequential(nn.Conv2d(3, 4, 3), nn.GELU())], r"encoder\[0\]\[1\] is a GELU"),
        ([Sneaky(3, 4, 3)], "is a Sneaky"),
        ([nn.Conv2d(1, 4, 3)], r"Conv2d cannot take an input of shape \(3, 32, 32\)"),
        ([nn.Conv2d(3, 4, 3), nn.Linear(30, 2)], "needs a Flatten"),
        ([], "no Conv2d or Linear"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(layers, message):
    with pytest.raises(InputError, match=message):
        PhotoMemory(nn.Sequential(*layers), size=32)


def test_missing_weights_get_one_line(monkeypatch):
    def offline(*args, revision):
        assert len(revision) == 40  # a commit, which cannot change
        assert not logging.getLogger("huggingface_hub.utils").isEnabledFor(logging.WARNING)
        raise ConnectionError

    safetensors.torch.save_file({"other": torch.zeros(1)}, "other.safetensors")
    for name in ("absent.safetensors", "other.safetensors"):
        with pytest.raises(InputError, match=f"cannot read {name} as timm's resnet18"):
            PhotoMemory(weights=name)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(
        InputError, match=r"cannot download timm/resnet18\.a1_in1k .*ConnectionError.* check the network"
    ):
        PhotoMemory()


def test_the_cache_gives_the_same_traces_and_encodes_each_picture_once():
    network, pictures, encoded = small_network(), torch.rand(5, 3, 16, 16), []
    plain = Encoder([branch_of(network, (3, 16, 16))])
    cached = Encoder([branch_of(network, (3, 16, 16), cache_bytes=3 * 4 * (2 * 256 + 54 + 6 + 5 + 2))])
    cached.layers[0].register_forward_pre_hook(lambda layer, inputs: encoded.append(len(inputs[0])))
    for rows in ([0, 1, 0], [1, 2], [0, 1, 2], [3], [2, 0], [0, 1, 2, 3, 4]):
        assert_close(cached([pictures[rows]]), plain([pictures[rows]]))
    assert encoded == [2, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("network", "space"),
    [
        (lambda: "resnet18", spaces.Dict(image=PICTURES, word=spaces.Discrete(3))),
        (small_network, PICTURES),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, 6), nn.ReLU()), PICTURES),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 2)), PICTURES),
        (small_network, spaces.Box(0, 1, (3, 32, 32))),
        (lambda: nn.Sequential(nn.Linear(3, 6), nn.ReLU()), spaces.Box(-1, 1, (3,))),
    ],
)
def test_an_agent_trains_on_a_given_network_and_its_checkpoint_needs_nothing_else(network, space, monkeypatch):
    network = network()
    model = tiny(Noise(space), policy_kwargs={"encoder": network, "trace_cache": 1})
    model.learn(16).save("model")
    branch = model.policy.agent.encoder.branches[0]
    assert all(map(torch.equal, branch.parameters(), pretrained_parameters(network, None), strict=True))
    if isinstance(network, nn.Module) and len(space.shape) == 3:
        assert branch.normalise(torch.full((1, 3, 1, 1), float(space.high.max()))).unique().item() == 1
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert play(MemoryPPO.load("model"), Noise(space)) == play(model, Noise(space))


def test_a_published_network_refuses_what_is_not_a_colour_picture():
    with pytest.raises(InputError, match="resnet18 takes RGB pictures"):
        tiny(gym.make("CartPole-v1"), policy_kwargs={"encoder": "resnet18"})
