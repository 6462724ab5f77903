"""One agent trained by several processes, which talk over loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from test_interruptions import START, saved_steps, training, wait_for
from toys import ROOT, TINY_OPTIONS, tiny

from reconmem import MemoryPPO
from reconmem.errors import InputError

TOGETHER = """
import sys, torch, torch.distributed as dist
from gymnasium import spaces
from toys import Noise, tiny, vectorised
from reconmem.agents.training.workers import Workers

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore("store"), rank=rank, world_size=2)
weights = [torch.nn.Parameter(torch.zeros(1)) for _ in range(3)]
(weights[0] * (1 + 2 * rank) + (4 * weights[1] if rank else 0)).backward()
Workers(distributed=True).average_gradients(weights)
found = {"gradients": [None if each.grad is None else each.grad.item() for each in weights]}

vectors = spaces.Box(100 * rank, 100 * rank + 1, (3,))
for name, space in {"vectors": vectors, "pictures": spaces.Box(0, 255, (50, 50, 1), "uint8")}.items():
    model = tiny(vectorised(Noise(space), Noise(space)), seed=rank, batch_size=8, target_kl=1e-4)
    model.learn(10**6 if rank else 96, distributed=True)
    found[name] = model.policy.state_dict(), model.num_timesteps, vars(model.pace), model.rollout_buffer.steps.reward
torch.save(found, f"found-{rank}")
"""


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))


def test_workers_play_their_own_episodes_and_end_with_one_agent():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    processes = [subprocess.Popen([sys.executable, "-c", TOGETHER, rank], env=environment) for rank in "01"]
    assert [process.wait(120) for process in processes] == [0, 0]
    first, second = torch.load("found-0"), torch.load("found-1")
    assert first["gradients"] == second["gradients"] == [2, 2, None]
    for name in ("vectors", "pictures"):
        (weights, steps, pace, rewards), other = first[name], second[name]
        torch.testing.assert_close(weights, other[0], rtol=0, atol=0)
        assert (steps, pace) == (96, other[2]) == other[1:3]
        assert not torch.equal(rewards, other[3])
    assert first["vectors"][0]["agent.encoder.branch.0.spread"].min() > 0.3  # a worker's own values give 0.25


def test_a_killed_worker_ends_the_run_which_resumes_with_another_number(reconmem):
    with training(*START, "--workers", "2", "--checkpoint-seconds", "0") as process:
        wait_for(process, lambda: saved_steps() > 100)
        (worker,) = psutil.Process(process.pid).children()
        assert {each.laddr.ip for each in worker.net_connections()} <= {"127.0.0.1", "::1"}
        worker.kill()
        printed, _ = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "another worker has stopped" in printed
    assert "Traceback" not in printed

    with training("--resume") as process:
        steps = saved_steps()
        wait_for(process, lambda: saved_steps() > steps + 100)
        (worker,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=60)  # the worker holds the same pipe, until it has gone too

    end = saved_steps() + 32
    reconmem("train", "--resume", "--out", "run", "--workers", "1", "--steps", str(end))
    assert MemoryPPO.load("run/model").num_timesteps == end


def test_the_same_command_runs_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    train = ["-m", "reconmem.scripts.cli", "train", "reconmem/TMaze-v0", *TINY_OPTIONS, "--steps", "64", "--out", "run"]
    subprocess.run([*torchrun, *train, "--eval-episodes", "0"], check=True, timeout=120)
    model = MemoryPPO.load("run/model")
    assert (model.num_timesteps, model.rollouts) == (64, 2)
    assert "workers = 2" in Path("run/config.toml").read_text()


def test_it_needs_a_process_group():
    with pytest.raises(InputError, match="init_process_group"):
        tiny("reconmem/TMaze-v0").learn(16, distributed=True)
