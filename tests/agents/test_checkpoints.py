import errno
import json
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from torch.testing import assert_close
from toys import AGENTS, ROOT, Noise, events, play, same_weights, tiny

from reconmem import MemoryPPO
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.agents.models.baselines import LstmAgent
from reconmem.errors import InputError

ENV = "reconmem/CuedRecall-v0"


@pytest.fixture
def saved():
    model = tiny(ENV).learn(32)
    model.save("model")
    return model


def edit_description(**changes):
    description, tensors = CHECKPOINT.read("model")
    CHECKPOINT.write("model", description | changes, tensors)


def test_a_new_process_with_no_environment_takes_the_same_actions():
    model = tiny(ENV, n_envs=4).learn(64)
    model.save("model")
    program = f"from toys import *; print(play(MemoryPPO.load('model'), gym.make({ENV!r})))"
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": ROOT / "tests"})
    assert json.loads(printed) == play(model, gym.make(ENV))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_loaded_model_trains_on_exactly_as_the_original(agent):
    """Schedules, optimiser, statistics and randomness must all carry over for the weights to match."""

    def schedule(remaining):
        return 1e-2 * (0.1 + remaining)

    model = tiny(ENV, agent, learning_rate=schedule).learn(64)
    model.save("model")
    loaded = MemoryPPO.load("model", ENV, learning_rate=schedule)
    model.set_env(ENV)
    for each in (model, loaded):
        each.learn(64, reset_num_timesteps=False)
    assert same_weights(model, loaded)
    assert (loaded.num_timesteps, loaded.pace, loaded.withholding) == (128, model.pace, model.withholding)


def test_a_loaded_model_carries_on_its_curve():
    tiny(ENV, tensorboard_log="runs").learn(32).save("model")
    MemoryPPO.load("model", ENV).learn(32, reset_num_timesteps=False)
    (folder,) = Path("runs").iterdir()
    assert [point.step for point in events(folder).Scalars("rollout/ep_rew_mean")] == [16, 32, 48, 64]


def test_a_schedule_must_be_given_again_to_train_but_not_to_act():
    tiny(ENV, clip_range=lambda remaining: 0.2).save("model")
    MemoryPPO.load("model").save("copy")
    model = MemoryPPO.load("copy", ENV)
    assert play(model, gym.make(ENV))
    with pytest.raises(InputError, match="pass clip_range to load"):
        model.learn(16)
    assert MemoryPPO.load("copy", ENV, custom_objects={"clip_range": 0.1}).learn(16).num_timesteps == 16


def test_a_custom_agent_must_be_given_again():
    class Mine(LstmAgent):
        pass

    model = tiny(Noise(), Mine).learn(8)
    model.save("model")
    with pytest.raises(InputError, match="custom agent"):
        MemoryPPO.load("model")
    assert same_weights(model, MemoryPPO.load("model", policy=Mine))


def test_loading_unpickles_nothing(saved, monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("unpickled")

    for module, name in [
        (pickle, "load"),
        (pickle, "loads"),
        (pickle, "Unpickler"),
        (cloudpickle, "loads"),
        (torch, "load"),
    ]:
        monkeypatch.setattr(module, name, refuse)
    assert same_weights(saved, MemoryPPO.load("model.zip"))


def test_loading_imports_nothing_that_the_file_names(saved):
    Path("planted.py").write_text("open('ran', 'w')")
    edit_description(agent="planted:Agent")
    with pytest.raises(InputError, match="unknown agent"):
        MemoryPPO.load("model")
    assert not Path("ran").exists()


def test_loading_leaves_the_callers_generators_alone(saved):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    random.random(), np.random.rand(), torch.rand(1)
    before = states()
    MemoryPPO.load("model", ENV)
    assert states() == before


@pytest.mark.parametrize("source", ["file", "dict"])
def test_set_parameters_takes_the_pretrained_encoder_too(saved, source):
    other = tiny(ENV, seed=5)
    other.set_parameters("model" if source == "file" else saved.get_parameters())
    assert same_weights(saved, other.learn(0))
    assert_close(other.policy.optimizer.state_dict()["state"], saved.policy.optimizer.state_dict()["state"])


def test_weights_or_an_environment_that_do_not_fit_are_refused(saved):
    with pytest.raises(InputError, match="weights do not fit"):
        tiny(ENV, policy_kwargs={"width": 9}).set_parameters("model")
    with pytest.raises(InputError, match="observation space"):
        MemoryPPO.load("model", "reconmem/TMaze-v0")


def test_a_full_disk_leaves_the_previous_checkpoint_whole(saved, monkeypatch):
    def write_half(archive, name, data, *args):
        archive.fp.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(zipfile.ZipFile, "writestr", write_half)
    with pytest.raises(OSError, match=r"No space left.*model\.zip"):
        tiny(ENV, seed=9).save("model")
    assert same_weights(saved, MemoryPPO.load("model"))
    assert [path.name for path in Path().glob("model*")] == ["model.zip"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_so_does_a_device_that_really_is_full(saved):
    Path("model.zip.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left.*model\.zip"):
        tiny(ENV, seed=9).save("model")
    assert same_weights(saved, MemoryPPO.load("model"))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged, cut short"),
        (lambda path: path.write_bytes(b""), "damaged, cut short"),
        (flip_a_byte, "damaged"),
        (lambda path: edit_description(pace=None), "damaged"),
        (lambda path: PPO("MlpPolicy", "CartPole-v1").save(path), "not a reconmem checkpoint"),
        (lambda path: edit_description(version=CHECKPOINT.version + 1), "format version .* upgrade"),
    ],
)
def test_a_bad_file_gets_one_line(saved, spoil, message):
    spoil(Path("model.zip"))
    with pytest.raises(InputError, match=f"^model[^\n]*{message}[^\n]*$"):
        MemoryPPO.load("model")


def declare_picture(side):
    space = CHECKPOINT.read("model")[0]["observation_space"]
    space["parts"]["image"]["shape"] = [side, side, 3]
    edit_description(observation_space=space)


def declare_network(**changes):
    edit_description(policy_kwargs=CHECKPOINT.read("model")[0]["policy_kwargs"] | changes)


def inflate(name, declared=None):
    with zipfile.ZipFile("model.zip") as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile("model.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for each, data in members.items():
            archive.writestr(each, data + b" " * 2**26 * (each == name))
        archive.getinfo(name).file_size = declared or archive.getinfo(name).file_size


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: declare_picture(20_000), "declares a space of over"),
        (lambda: declare_picture(1100), "weights do not fit"),
        (lambda: edit_description(action_space={"type": "Discrete", "shape": [], "n": 10**9}), "declares a space"),
        (lambda: declare_network(width=6000), "weights do not fit"),
        (lambda: declare_network(working_capacity=10**8), "weights do not fit"),
        (lambda: declare_network(encoder=json.dumps([["ReLU", {}]] * 5000)), "number of the encoder's layers"),
        (lambda: inflate("model.json"), "unpacks to over"),
        (lambda: inflate("tensors.safetensors"), "unpacks to over"),
        (lambda: inflate("model.json", declared=1000), "damaged"),
    ],
)
def test_declared_sizes_are_refused_before_they_are_allocated(spoil, message, monkeypatch):
    tiny(ENV).save("model")
    spoil()
    monkeypatch.setattr(MemoryPPO, "_setup_model", lambda model: pytest.fail("the network was built"))
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        MemoryPPO.load("model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
