import signal

import pytest
import torch

from reconmem.scripts.cli import dispatch
from reconmem.scripts.console import run


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, request):
    """Each test has one thread, a fixed global seed, and a working directory and import path of its own."""
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "sb3"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def reconmem(capsys):
    """Runs a command in this process, and returns what it printed."""

    def command(*args):
        capsys.readouterr()
        run(dispatch, list(args))
        return capsys.readouterr().out

    handler = signal.getsignal(signal.SIGTERM)
    yield command
    signal.signal(signal.SIGTERM, handler)
