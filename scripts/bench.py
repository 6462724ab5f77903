"""`reconmem bench`"""

import contextlib
import dataclasses
import importlib.util
import itertools
import json
import math
import signal
import sys
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import tyro

from reconmem.agents.ppo import AGENTS
from reconmem.archive import atomic_write
from reconmem.envs.factory import make_env
from reconmem.errors import InputError, check_choice, check_range
from reconmem.scripts.benchmark import report, workers
from reconmem.scripts.benchmark.job import DEFAULT_PEER, PEERS, TUNED_PEER, Job, Result
from reconmem.scripts.console import Repeatable, console, parse, parse_env_kwargs, run, to_json
from reconmem.scripts.runs.config import for_agent, matching_tables, preset, read_config, read_toml, updated
from reconmem.scripts.runs.folder import RunFolder

PEER_PRESETS = resources.files("reconmem.scripts.benchmark") / "peer.toml"
MAX_JOBS = 100_000


@dataclass(frozen=True)
class Arguments:
    """Train agents side by side on environments, and compare their speed, memory and score."""

    envs: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="ENV_ID ...")] = (
        "popgym:popgym-RepeatPreviousMedium-v0",
    )
    agents: tuple[str, ...] = ("reconstructive", TUNED_PEER, DEFAULT_PEER)
    """Any of `reconmem train`'s, and RecurrentPPO, tuned or at its defaults."""
    seeds: tuple[int, ...] = (0, 1, 2)
    peer_seeds: tuple[int, ...] = ()
    """RecurrentPPO's seeds, if they differ."""
    minutes: float = 2.0
    """Training time for each run. It stops sooner once it is solved, or at any preset's steps."""
    peer_minutes: float | None = None
    """RecurrentPPO's time, if it differs. No preset limits its steps."""
    steps: int | None = None
    """Train every run for this many steps, even if it is solved, unless its time runs out."""
    solved_at: float | None = None
    """Stop a run once two evaluations in a row have this mean return. By default, any preset's."""
    threshold: float = 0.9
    """The mean return whose arrival is timed."""
    episodes: int = 200
    """Episodes in a run's final score."""
    max_steps: int = 20_000
    """Cut an episode that is being scored short after this many steps."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of every environment."""
    config: Path | None = None
    """A TOML file of settings, on top of any preset."""
    peer_config: Path | None = None
    """A TOML file of RecurrentPPO's keywords and n_envs, on top of the tuned ones."""
    out: Path = Path("runs/bench")
    """The folder for the results. Runs with the same settings that have finished in it are reused."""
    jobs: int = 1
    """Runs at a time on this machine. Runs that share a machine slow each other."""
    ray_address: str | None = None
    """Run on this Ray cluster: HOST:PORT, or auto."""

    def check(self) -> None:
        for agent in self.agents:
            check_choice("agent", agent, [*AGENTS, *PEERS])
        runs = len(self.envs) * len(self.agents) * max(len(self.seeds), len(self.peer_seeds))
        check_range("environments × agents × seeds", runs * bool(self.seeds), 1, MAX_JOBS)
        check_range("threshold", self.threshold, -math.inf)
        for name in ("episodes", "max_steps", "jobs"):
            check_range(name, getattr(self, name), 1, 10**9, whole=True)
        if self.peer_config and TUNED_PEER not in self.agents:
            raise InputError(f"--peer-config needs {TUNED_PEER} among the --agents")
        if (self.peer_seeds or self.peer_minutes is not None) and not set(PEERS) & set(self.agents):
            raise InputError(f"--peer-seeds and --peer-minutes need {' or '.join(PEERS)} among the --agents")
        if self.ray_address and self.jobs > 1:
            raise InputError("--jobs is for this machine: with --ray-address, the cluster's CPUs decide")


def main(args: list[str]) -> None:
    """Compare agents with each other and with RecurrentPPO."""
    arguments = parse("bench", Arguments(), args)
    arguments.check()
    if arguments.ray_address:
        require("ray", extra="ray")
    if set(PEERS) & set(arguments.agents):
        require("sb3_contrib", extra="bench")
    jobs, out = grid(arguments), RunFolder(arguments.out)
    with out.locked():
        (out.path / "runs").mkdir(exist_ok=True)
        paths = {job.name: out.path / "runs" / f"{job.name}.json" for job in jobs}
        waiting = [job for job in jobs if not paths[job.name].exists()]
        waiting.sort(key=lambda job: job.config.seed)  # agents take turns, so a machine's slow spell hits them alike
        console.print(f"{len(jobs) - len(waiting)} of {len(jobs)} runs have finished in {out.path}")
        failures = carry_out(waiting, paths, arguments) if waiting else []
        results = [read_result(path) for path in paths.values() if path.exists()]
        report.write(out.path, results, arguments.threshold, failures)
    if failures:
        first = f"{failures[0]['name']}: {failures[0]['cause']}"
        raise InputError(f"{len(failures)} of {len(jobs)} runs failed; repeat the command to try them again. {first}")


def require(module: str, extra: str) -> None:
    if not importlib.util.find_spec(module):
        raise InputError(f"{module} is not installed: install reconmem with its {extra!r} extra")


def grid(arguments: Arguments) -> list[Job]:
    """Every run, checked before any starts."""
    values = read_config(arguments.config) if arguments.config else {}
    options = parse_env_kwargs(arguments.env_kwargs)
    jobs = []
    for env, agent in itertools.product(dict.fromkeys(arguments.envs), dict.fromkeys(arguments.agents)):
        base, is_peer = (
            updated(preset(env, [*values.get("env_kwargs", ()), *options]), for_agent(values, agent)),
            agent in PEERS,
        )
        config = dataclasses.replace(
            base,
            env=env,
            env_kwargs={**base.env_kwargs, **options},
            agent=agent,
            steps=arguments.steps if is_peer or arguments.steps is not None else base.steps,
            minutes=arguments.peer_minutes if is_peer and arguments.peer_minutes is not None else arguments.minutes,
            solved_at=arguments.solved_at if arguments.steps or arguments.solved_at is not None else base.solved_at,
        )
        tuning = peer_tuning(config.env_name, arguments.peer_config) if agent == TUNED_PEER else {}
        check_recordable(config.env_kwargs, config.easier, tuning)
        make_env(env, **config.env_kwargs).close()
        for seed in dict.fromkeys(arguments.peer_seeds if is_peer and arguments.peer_seeds else arguments.seeds):
            jobs.append(Job(dataclasses.replace(config, seed=seed), tuning, arguments.episodes, arguments.max_steps))
    return jobs


def check_recordable(*settings: object) -> None:
    try:
        json.dumps(settings)
    except TypeError as error:
        raise InputError(f"settings must be numbers, text, true, false, lists or tables: {error}") from error


def peer_tuning(env_name: str, path: Path | None) -> dict[str, Any]:
    from reconmem.scripts.benchmark.peer import checked_tuning  # it needs an extra

    tuning: dict[str, Any] = {}
    for values in map(checked_tuning, [*matching_tables(PEER_PRESETS, env_name), read_toml(path) if path else {}]):
        tuning |= values | {"policy_kwargs": tuning.get("policy_kwargs", {}) | values.get("policy_kwargs", {})}
    return tuning


def carry_out(jobs: list[Job], paths: dict[str, Path], arguments: Arguments) -> list[Result]:
    """Save the result of each job that finishes, and return the failures of the others."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped too
    address = arguments.ray_address
    outcomes = workers.on_ray(jobs, address) if address else workers.locally(jobs, arguments.jobs)
    failures = []
    with contextlib.closing(outcomes):
        for job, outcome in outcomes:
            if isinstance(outcome, workers.Failure):
                print(f"{job.name} failed: {outcome.cause}\n{outcome.traceback}".rstrip(), file=sys.stderr)
                which = {"env": job.config.env, "agent": job.config.agent, "seed": job.config.seed}
                failures.append({"name": job.name, **which, "cause": outcome.cause})
            else:
                with atomic_write(paths[job.name]) as file:
                    file.write(to_json(outcome).encode())
                console.print(f"{job.name}: {outcome['mean_return']:.3f} after {outcome['seconds']:,.0f} s")
    return failures


def read_result(path: Path) -> Result:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}): delete it to run it again") from error


if __name__ == "__main__":
    run(main, sys.argv[1:])
