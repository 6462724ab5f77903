"""Bring a run's workers together: processes of this machine, or those that torchrun has started."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import torch.distributed as dist
from stable_baselines3.common.logger import Logger

from reconmem.agents.training.workers import WorkerLost, Workers
from reconmem.scripts.console import run
from reconmem.scripts.runs.config import RunConfig, updated
from reconmem.scripts.runs.models import opened_model

LOOPBACK = 1  # the index of that network interface


def torchrun_place() -> tuple[int, int] | None:
    """This process's rank and the number of workers, if torchrun has started it."""
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if dist.is_torchelastic_launched() else None


@contextmanager
def leading(config: RunConfig) -> Iterator[Workers]:
    """The others get `config`, and then `learn` for as many steps as the leader says, each time that it says so."""
    if config.workers == 1:
        yield Workers()
        return
    with _torchrun_group() if torchrun_place() else _local_group(config.workers):
        workers = Workers(distributed=True)
        workers.from_leader(config)
        yield workers


def follow(workers: Workers) -> None:
    """A worker other than the leader has no files. It gets the agent, new or resumed, as `learn` begins."""
    config = workers.from_leader(RunConfig())
    torch.set_num_threads(config.threads)
    seed = int(np.random.SeedSequence([config.seed, workers.rank]).generate_state(1)[0])
    with opened_model(updated(config, {"seed": seed})) as model:
        model.set_logger(Logger(None, []))
        while steps := workers.from_leader(0):
            model.learn(steps, reset_num_timesteps=False, distributed=True)


def follow_torchrun() -> None:
    with _torchrun_group():
        follow(Workers(distributed=True))


def _torchrun_group() -> ExitStack:
    return _group(int(os.environ["LOCAL_RANK"]))


def _group(local_rank: int, store: dist.Store | None = None, count: int = -1) -> ExitStack:
    if torch.cuda.is_available():
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    dist.init_process_group("gloo", store=store, rank=local_rank if store else -1, world_size=count)
    (stack := ExitStack()).callback(dist.destroy_process_group)
    return stack


@contextmanager
def _local_group(count: int) -> Iterator[None]:
    """They meet through a file, and talk over loopback alone. Ctrl-C reaches only the leader, which stops the rest."""
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(LOOPBACK)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as started:
        store, ranks = dist.FileStore(path := os.path.join(folder, "store")), [*map(str, range(1, count))]
        commands = ([sys.executable, "-m", __name__, path, rank, str(count)] for rank in ranks)
        processes = [
            started.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))
            for command in commands
        ]
        while not store.check(ranks):
            if any(process.poll() is not None for process in processes):
                raise WorkerLost("a worker stopped as it started")
            time.sleep(0.05)
        with _group(0, store, count):
            yield


def _serve(args: list[str]) -> None:
    path, rank, count = args
    threading.Thread(target=_outlive_no_leader, daemon=True).start()
    (store := dist.FileStore(path)).set(rank, "ready")
    with _group(int(rank), store, int(count)):
        try:
            follow(Workers(distributed=True))
        except WorkerLost:
            sys.exit(1)  # the leader says why


def _outlive_no_leader() -> None:
    """The leader holds the other end of standard input. Once it lets go, there is a moment to close environments."""
    os.read(sys.stdin.fileno(), 1)
    time.sleep(10)
    os._exit(1)


if __name__ == "__main__":
    run(_serve, sys.argv[1:])
