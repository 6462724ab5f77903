"""`reconmem bench`"""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
import tomli_w
from PIL import Image
from simulator import ID, LIVES_ID, Simulator
from toys import ROOT, TINY, TINY_NETWORK

from reconmem import MemoryPPO
from reconmem.scripts import bench
from reconmem.scripts.benchmark import job, report, statistics, workers
from reconmem.scripts.runs.config import RunConfig

QUICK = ["--out", "bench", "--config", "tiny.toml", "--steps", "32", "--episodes", "2", "--max-steps", "5"]
COMMAND = [sys.executable, "-m", "reconmem.scripts.cli", "bench"]
MAZE = ["reconmem/TMaze-v0", "--env-kwargs", "length=1"]
MORTAL = """
import multiprocessing, os, pathlib, signal, time
import gymnasium as gym
from reconmem.envs.tasks.tmaze import TMaze

class Mortal(TMaze):
    def step(self, action):
        marker = pathlib.Path(__file__).with_name("pid")
        if not marker.exists():
            marker.with_name("new").write_text(str(os.getpid()))
            marker.with_name("new").rename(marker)
            time.sleep(200)
        return super().step(action)

gym.register("Mortal-v0", Mortal, kwargs={"length": 1})
"""


@pytest.fixture(autouse=True)
def _tiny_configs():
    Path("tiny.toml").write_text(tomli_w.dumps({"eval_episodes": 2, "network": TINY_NETWORK, "training": TINY}))
    Path("peer.toml").write_text("n_envs = 2\nn_steps = 8\nbatch_size = 16\npolicy_kwargs.lstm_hidden_size = 4")


@pytest.fixture
def ran(monkeypatch):
    """The jobs that have run. They run in this process, which saves starting torch for each."""
    jobs = []
    monkeypatch.setattr(
        workers, "locally", lambda todo, _: ((jobs.append(each) or each, workers.attempt(each)) for each in todo)
    )
    return jobs


def results():
    return json.loads(Path("bench/bench.json").read_text())


def run(agent, seed, speed, returns):
    curve = [{"steps": 100 * at, "seconds": 10 * at, "mean_return": each} for at, each in enumerate(returns, 1)]
    figures = {"sampled_return": 0, "success_rate": None, "steps_per_second": speed, "peak_mib": 300}
    config = RunConfig(env="module:Env-v0", agent=agent, seed=seed)
    return {**job.Job(config, {}, 1, 1).identity, "curve": curve, **curve[-1], **figures}


def test_the_bootstrap_interval():
    assert report.estimate([0, 1]) == {"mean": 0.5, "low": 0, "high": 1}
    assert report.estimate([3]) == {"mean": 3, "low": None, "high": None}
    assert report.estimate([0, 1] * 50) == pytest.approx({"mean": 0.5, "low": 0.4, "high": 0.6}, abs=0.011)


@pytest.mark.parametrize(("peer_returns", "sooner"), [([0, 0, 0.9, 1], "2.0"), ([0] * 6, "over 4.0")])
def test_ratios_are_against_the_tuned_peer(peer_returns, sooner):
    runs = [run("lstm", 0, 200, [0.9, 1]), run("lstm", 1, 400, [0, 1]), run("recurrent-ppo", 0, 100, peer_returns)]
    runs += [run("recurrent-ppo-default", 0, 1, [1]), run("recurrent-ppo-default", 1, 1, [0])]
    lstm, _, default = (line.split(" | ") for line in report.table(report.summarise(runs, 0.9), 0.9).splitlines()[2:])
    assert lstm[6:11] == ["300 (200 to 400)", "3.00", "15.0 (10.0 to 20.0)", "150 (100 to 200)", sooner]
    assert default[8:11] == ["1 of 2 reached it", "", ""]


@pytest.mark.parametrize(("returns", "shown"), [([0, 0.6, 1], "1.5"), ([0.5, 0.5], "never")])
def test_the_race_to_the_peers_own_best_score(returns, shown):
    runs = [run("lstm", 0, 1, returns), run("recurrent-ppo", 0, 1, [0, 0.1, 0.6, 0.6, 0.2])]
    assert report.table(report.summarise(runs, 0.9), 0.9).splitlines()[2].split(" | ")[11] == shown


@pytest.mark.parametrize(
    "env_id",
    ["reconmem/CuedRecall-v0", "minigrid:MiniGrid-MemoryS7-v0", "Pendulum-v1"]
    + [f"popgym:popgym-{name}Easy-v0" for name in ("Autoencode", "CountRecall", "Concentration", "RepeatFirst")],
)
def test_our_agent_and_both_peers_run_on(env_id, reconmem, ran):
    reconmem("bench", env_id, *QUICK, "--seeds", "0", "--peer-config", "peer.toml", "--peer-minutes", "0.002")
    assert [each["agent"] for each in results()["summary"]] == ["reconstructive", *job.PEERS]
    assert all(each["steps"] > 0 and each["peak_mib"] > 50 for each in results()["runs"])
    assert Image.open("bench/seconds.png").size == Image.open("bench/steps.png").size


def test_the_tuned_peer_can_learn_to_remember(reconmem, ran):
    Path("peer.toml").write_text("n_steps = 16\nbatch_size = 128\npolicy_kwargs.lstm_hidden_size = 16")
    Path("tiny.toml").write_text("solved_at = 1.0\neval_episodes = 20")
    options = ["--agents", "recurrent-ppo", "--peer-config", "peer.toml", "--seeds", "0", "--episodes", "50"]
    reconmem("bench", *MAZE, *QUICK[:4], *options)
    assert results()["runs"][0]["mean_return"] > 0.95


def test_finished_runs_are_reused_only_with_the_same_settings(reconmem, ran):
    for options in (["--seeds", "0"], ["--seeds", "0", "1"], ["--seeds", "1", "--env-kwargs", "length=2"]):
        reconmem("bench", *MAZE, *QUICK, "--agents", "mlp", *options)
    assert [(each.config.seed, each.config.env_kwargs["length"]) for each in ran] == [(0, 1), (1, 1), (1, 2)]
    assert len(list(Path("bench/runs").iterdir())) == 3


def test_a_sweep_has_a_row_for_each_setting_that_an_agent_has(reconmem, ran):
    sweep = ["--sweep", "learning_rate=3e-4,1e-3", "layers=1,2", "--seeds", "0", "--keep-checkpoints"]
    printed = reconmem("bench", *MAZE, *QUICK, "--agents", "gru", "mlp", *sweep)
    assert [(row["agent"], row["setting"]) for row in results()["summary"]] == [
        *(("gru", f"layers={layers} learning_rate={rate}") for rate in (0.0003, 0.001) for layers in (1, 2)),
        *(("mlp", f"learning_rate={rate}") for rate in (0.0003, 0.001)),
    ]
    assert "| mlp learning_rate=0.001 |" in printed
    scored = json.loads(reconmem("eval", f"bench/runs/{ran[1].name}", "--episodes", "2", "--json"))
    assert scored["mean_return"] == results()["runs"][1]["mean_return"]
    model = MemoryPPO.load(f"bench/runs/{ran[1].name}/model")
    assert (model.agent_settings.layers, model.learning_rate, model.num_timesteps) == (2, 3e-4, 32)


def test_a_second_configuration_joins_the_table_and_tasks_are_summarised(reconmem, ran):
    command = ["bench", "reconmem/TMaze-v0", "CartPole-v1", *QUICK, "--agents", "mlp", "--seeds", "0", "1"]
    reconmem(*command)
    Path("tiny.toml").write_text(Path("tiny.toml").read_text().replace("width = 8", "width = 4"))
    assert "Interquartile mean" in reconmem(*command, "--ranges", "CartPole-v1=0,10")
    assert [row["setting"] for row in results()["summary"]] == ["width=4"] * 2 + ["width=8"] * 2
    # Cut at 5 steps, the maze pays 0 and the pole 5.
    assert [row["interquartile_mean"]["mean"] for row in results()["across_tasks"]] == [0.25, 0.25]


def test_the_interquartile_mean_drops_outliers_and_resamples_within_tasks():
    assert statistics.across_tasks([[-99, 0, 1, 2], [3, 4, 5, 99]])["mean"] == 2.5
    assert statistics.across_tasks([[0, 0], [1, 1]]) == {"mean": 0.5, "low": 0.5, "high": 0.5}
    assert statistics.across_tasks([[0], [1]])["low"] is None


def test_a_failed_run_is_in_the_table_and_the_others_finish(reconmem, ran, monkeypatch, capsys):
    def fragile(each):
        return run_job(each) if (each.config.agent, each.config.seed) == ("mlp", 1) else 1 / 0

    command, run_job = ["bench", *MAZE, *QUICK, "--agents", "lstm", "mlp", "--seeds", "0", "1"], job.run_job
    monkeypatch.setattr(workers, "run_job", fragile)
    with pytest.raises(SystemExit, match="3 of 4 runs failed"):
        reconmem(*command)
    assert "in fragile" in capsys.readouterr().err
    assert {row["agent"]: row["seeds"] for row in results()["summary"]} == {"mlp": [1], "lstm": []}
    assert Path("bench/bench.md").read_text().count("failed: ZeroDivisionError") == 3
    monkeypatch.setattr(workers, "run_job", run_job)
    assert "1 of 4 runs have finished" in reconmem(*command)
    assert "failed" not in Path("bench/bench.md").read_text()


def test_ray_gives_up_on_a_run_that_always_outgrows_its_memory(monkeypatch):
    import ray

    remote = mock.Mock()
    remote.return_value.options.return_value.remote = lambda each: each.config.seed
    out_of_memory = ray.exceptions.OutOfMemoryError("")
    get = mock.Mock(side_effect=[out_of_memory, {}, *[out_of_memory] * 3])
    stand_in = mock.MagicMock(exceptions=ray.exceptions, get=get, wait=lambda pending: (pending[:1], pending[1:]))
    stand_in.remote.return_value = remote
    monkeypatch.setitem(sys.modules, "ray", stand_in)
    jobs = bench.grid(bench.Arguments(envs=(MAZE[0],), agents=("mlp",), seeds=(0, 1)))
    (_, result), (_, failure) = workers.on_ray(jobs, "unused")
    assert (result, failure.cause, get.call_count) == ({}, "Ray lost it 4 times, last to OutOfMemoryError", 5)
    assert stand_in.remote.call_args.kwargs["max_retries"] == 0  # with any, Ray itself would retry for ever


def test_every_agent_scores_whole_games_on_a_simulator_that_takes_one_client(reconmem, ran):
    settings = {"eval_episodes": 2, "network": TINY_NETWORK, "training": TINY | {"n_envs": 1}}
    Path("tiny.toml").write_text(tomli_w.dumps(settings))
    Path("peer.toml").write_text("n_envs = 1\nn_steps = 8e0\nbatch_size = 8\npolicy_kwargs.lstm_hidden_size = 4")
    options = ["--max-steps", "50", "--seeds", "0", "--peer-config", "peer.toml", "--peer-minutes", "0.005"]
    reconmem("bench", LIVES_ID, *QUICK[:-2], *options, "--env-kwargs", "clients=1")
    assert [each["mean_return"] for each in results()["runs"]] == [45] * 3
    assert len(results()["runs"][0]["curve"]) > 1
    assert not Simulator.connected


def test_endless_episodes_are_scored_over_a_stated_number_of_steps(reconmem, ran):
    printed = reconmem("bench", ID, *QUICK, "--agents", "mlp", "--seeds", "0", "--env-kwargs", "length=0")
    assert "Episodes were cut at 5 steps" in printed
    assert results()["runs"][0]["mean_return"] == 5


def test_agents_take_turns(reconmem, ran):
    reconmem("bench", *MAZE, *QUICK, "--agents", "mlp", "lstm", "--seeds", "0", "1")
    assert [each.config.agent for each in ran] == ["mlp", "lstm", "mlp", "lstm"]


def test_a_run_stops_once_it_is_solved_and_its_clock_leaves_out_the_scoring(reconmem, ran, monkeypatch):
    clock = [0.0]

    def slow_score(*args):
        clock[0] += 1000
        return job.Score(1.0, None, steps=1)

    real_clock = time.monotonic
    monkeypatch.setattr(job, "_score", slow_score)
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + clock[0])
    Path("tiny.toml").write_text("solved_at = 0.9\n" + Path("tiny.toml").read_text())
    reconmem("bench", *MAZE, *QUICK[:4], "--agents", "mlp", "--seeds", "0")
    (result,) = results()["runs"]
    assert [point["steps"] for point in result["curve"]] == [16, 32, 34]
    assert result["seconds"] < 1000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--agents", "RecurrentPPO"], "nearest is 'recurrent-ppo'"),
        (["reconmem/TMaze-v0", "Nowhere-v0"], "unknown environment 'Nowhere-v0'"),
        (["--seeds", "0", "-1"], "seed must be"),
        (["--sweep", "learning_rat=1"], "nearest is 'learning_rate'"),
        (["--sweep", "learning_rate"], "NAME=VALUE,VALUE"),
        (["--sweep", "width=8,0"], "width must be"),
        (["reconmem/TMaze-v0", "--ranges", "reconmem/TMaze-v0=1,0"], "LOW under HIGH"),
        (["--seeds"], "seeds must be"),
        (["--minutes", "0"], "minutes must be"),
        (["--agents", "mlp", "--peer-config", "peer.toml"], "--peer-config needs"),
        (["--agents", "mlp", "--peer-minutes", "1"], "--peer-minutes need"),
        (["--jobs", "2", "--ray-address", "127.0.0.1:1"], "--jobs is for this machine"),
        (["--jobs", "0"], "jobs must be"),
        (["--peer-config", "tiny.toml"], "unknown setting of RecurrentPPO 'eval_episodes'"),
        (["reconmem/TMaze-v0", "--env-kwargs", "render_mode=b'x'"], "settings must be"),
    ],
)
def test_bad_input_is_refused_before_any_run(options, cause, reconmem, ran):
    with pytest.raises(SystemExit, match=cause):
        reconmem("bench", *options)
    assert not ran
    assert not Path("runs").exists()


@pytest.mark.parametrize("line", ["n_envs = 0", "policy_kwargs = 3", "batch_size = 1"])
def test_a_bad_setting_of_the_peer_is_named(line, reconmem, ran):
    Path("peer.toml").write_text(line)
    with pytest.raises(SystemExit, match=line.split()[0]):
        reconmem("bench", *MAZE, *QUICK, "--agents", "recurrent-ppo", "--peer-config", "peer.toml")


def test_a_missing_extra_is_named(reconmem, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="'bench' extra"):
        reconmem("bench")


@contextlib.contextmanager
def stalled_bench(*options):
    """Yields a benchmark's process, and that of its first worker, which has stalled."""
    Path("mortal.py").write_text(MORTAL)
    command = [*COMMAND, "mortal:Mortal-v0", *QUICK, "--agents", "mlp", "--seeds", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not Path("pid").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.1)
            yield process, psutil.Process(int(Path("pid").read_text()))
        finally:
            process.kill()


def test_an_interrupted_benchmark_stops_its_worker_and_can_be_carried_on(reconmem):
    with stalled_bench() as (process, worker):
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
        assert not worker.is_running()
    reconmem("bench", *process.args[len(COMMAND) :])
    assert results()["runs"][0]["steps"] == 32


def test_a_killed_worker_is_named():
    with stalled_bench() as (process, worker):
        worker.kill()
        assert process.wait(60) == 1
        assert "Mortal-v0-mlp-0" in process.stderr.read()


def test_jobs_run_side_by_side_and_leave_no_process(reconmem):
    reconmem("bench", *MAZE, *QUICK, "--agents", "mlp", "--seeds", "0", "1", "2", "--jobs", "2")
    assert [each["seed"] for each in results()["runs"]] == [0, 1, 2]
    assert not multiprocessing.active_children()


def test_bad_input_that_a_worker_finds_is_named(reconmem):
    Path("peer.toml").write_text("clip_range_vf = -1")
    with pytest.raises(SystemExit, match="clip_range_vf"):
        reconmem("bench", *MAZE, *QUICK, "--agents", "recurrent-ppo", "--peer-config", "peer.toml")


def test_ray_retries_the_run_of_a_killed_worker(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps Ray on loopback
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    command = [sys.executable, ROOT / "tests/ray_cluster.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        with stalled_bench("--ray-address", address) as (process, worker):
            assert "raylet" in worker.parent().name()
            worker.kill()
            assert process.wait(120) == 0
    assert results()["runs"][0]["steps"] == 32
