"""Real processes, really killed."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from toys import TINY_OPTIONS, events

from reconmem import MemoryPPO
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.scripts.cli import dispatch

TRAIN = [sys.executable, "-m", "reconmem.scripts.cli", "train", "--out", "run"]
START = ["reconmem/TMaze-v0", "--env-kwargs", "length=2", *TINY_OPTIONS, "--steps", "1e9"]
ROLLOUT = 16


@contextlib.contextmanager
def training(*args):
    with subprocess.Popen([*TRAIN, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(process, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def saved_steps():
    return CHECKPOINT.read("run/model")[0]["counters"]["num_timesteps"] if Path("run/model.zip").exists() else -1


def curve():
    return [point.step for point in events("run").Scalars("time/fps")] if saved_steps() >= 0 else []


def has_logged_past(step):
    return saved_steps() >= 0 and "time/fps" in events("run").Tags()["scalars"] and curve()[-1] > step


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits_cleanly(number):
    with training(*START, "--checkpoint-seconds", "1000") as process:
        wait_for(process, lambda: has_logged_past(50))
        process.send_signal(number)
        printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    assert "reconmem train --resume --out run" in printed
    assert "Traceback" not in printed
    assert saved_steps() >= curve()[-1] > 50


def test_a_run_killed_again_and_again_ends_with_one_unbroken_curve():
    with training(
        *START, "--vector-features", "8", "--pretrain-updates", "1000000"
    ) as process:  # killed before any checkpoint
        wait_for(process, Path("run/config.toml").exists)
    with training("--resume", "--pretrain-updates", "2", "--checkpoint-seconds", "0") as process:  # while saving often
        wait_for(process, lambda: saved_steps() > 100)
    last_saved = saved_steps()
    with training("--resume", "--checkpoint-seconds", "1000") as process:  # well after its last checkpoint
        wait_for(process, lambda: has_logged_past(last_saved + 100))
        with pytest.raises(ValueError, match="another process"):
            dispatch(["train", "--resume", "--out", "run"])
    assert saved_steps() == last_saved

    end = last_saved + 3 * ROLLOUT
    subprocess.run([*TRAIN, "--resume", "--steps", str(end)], check=True, capture_output=True)
    assert curve() == list(range(ROLLOUT, end + 1, ROLLOUT))
    model = MemoryPPO.load("run/model")
    assert model.policy.optimizer.state[model.policy.agent.sight.weight]["step"] == end / ROLLOUT
    assert model.rollouts == end // ROLLOUT
