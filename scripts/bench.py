"""`reconmem bench`"""

import contextlib
import dataclasses
import itertools
import json
import math
import signal
import sys
from pathlib import Path
from typing import Any

from gymnasium import Space

from reconmem.agents.models.registry import AGENTS
from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.archive import atomic_write
from reconmem.envs.factory import make_env
from reconmem.errors import InputError, check_choice, check_range
from reconmem.scripts.arguments.bench import PEERS, TUNED_PEER, Arguments
from reconmem.scripts.benchmark import report, sweeps, workers
from reconmem.scripts.benchmark.job import Job, Result
from reconmem.scripts.console import console, parse, parse_env_kwargs, parse_value, require, run, to_json
from reconmem.scripts.runs.config import RunConfig, for_agent, read_config, read_toml, updated
from reconmem.scripts.runs.environments import chosen_wrappers, maker
from reconmem.scripts.runs.folder import RunFolder

MAX_JOBS = 100_000


def check(arguments: Arguments) -> None:
    for agent in arguments.agents:
        check_choice("agent", agent, [*AGENTS, *PEERS])
    check_range("threshold", arguments.threshold, -math.inf)
    for name in ("episodes", "max_steps", "jobs"):
        check_range(name, getattr(arguments, name), 1, 10**9, whole=True)
    if arguments.peer_config and TUNED_PEER not in arguments.agents:
        raise InputError(f"--peer-config needs {TUNED_PEER} among the --agents")
    if (arguments.peer_seeds or arguments.peer_minutes is not None) and not set(PEERS) & set(arguments.agents):
        raise InputError(f"--peer-seeds and --peer-minutes need {' or '.join(PEERS)} among the --agents")
    if arguments.ray_address and arguments.jobs > 1:
        raise InputError("--jobs is for this machine: with --ray-address, the cluster's CPUs decide")


def main(args: list[str]) -> None:
    arguments = parse("bench", Arguments(), args)
    check(arguments)
    if arguments.ray_address:
        require("ray", extra="ray")
    if set(PEERS) & set(arguments.agents):
        require("sb3_contrib", extra="bench")
    jobs, ranges, out = grid(arguments), _ranges(arguments), RunFolder(arguments.out)
    with out.locked():
        (runs := out.path / "runs").mkdir(exist_ok=True)
        waiting = [job for job in jobs if not _is_finished(job, runs)]
        waiting.sort(key=lambda job: job.config.seed)  # agents take turns, so a machine's slow spell hits them alike
        console.print(f"{len(jobs) - len(waiting)} of {len(jobs)} runs have finished in {out.path}")
        failures = carry_out(waiting, runs, arguments) if waiting else []
        paths = dict.fromkeys([*(runs / f"{job.name}.json" for job in jobs), *sorted(runs.glob("*.json"))])
        results = [read_result(path) for path in paths if path.exists()]
        report.write(out.path, results, arguments.threshold, failures, ranges)
    if failures:
        first = f"{failures[0]['name']}: {failures[0]['cause']}"
        raise InputError(f"{len(failures)} of {len(jobs)} runs failed; repeat the command to try them again. {first}")


def _is_finished(job: Job, runs: Path) -> bool:
    lacks_checkpoint = job.keeps_checkpoint and not RunFolder(runs / job.name).checkpoint_path.exists()
    return (runs / f"{job.name}.json").exists() and not lacks_checkpoint


def _ranges(arguments: Arguments) -> dict[str, tuple[float, float]]:
    ranges = {}
    for option in itertools.chain(*arguments.ranges):
        env, _, text = option.partition("=")
        check_choice("environment in --ranges", report.short(env), [*map(report.short, arguments.envs)])
        match parse_value(text):
            case (int() | float() as low, int() | float() as high) if -math.inf < low < high < math.inf:
                ranges[report.short(env)] = low, high
            case _:
                raise InputError(f"--ranges takes ENV_ID=LOW,HIGH with LOW under HIGH, not {option!r}")
    return ranges


def grid(arguments: Arguments) -> list[Job]:
    """Every run, checked before any starts."""
    filed = read_config(arguments.config) if arguments.config else {}
    filed["env_kwargs"] = filed.get("env_kwargs", {}) | parse_env_kwargs(arguments.env_kwargs)
    filed["wrappers"] = chosen_wrappers(arguments.wrappers, filed.get("wrappers", []))
    settings = sweeps.swept(filed, arguments.sweep)
    runs = (
        len(arguments.envs)
        * len(arguments.agents)
        * len(settings)
        * max(len(arguments.seeds), len(arguments.peer_seeds))
    )
    check_range("environments × agents × settings × seeds", runs * bool(arguments.seeds), 1, MAX_JOBS)
    jobs = {}
    for env, agent, values in itertools.product(arguments.envs, arguments.agents, settings):
        config, is_peer = _config(env, agent, values, arguments), agent in PEERS
        check_recordable(config.env_kwargs, config.easier, config.wrappers)
        with make_env(maker(env, config.wrappers), **config.env_kwargs) as made:
            tuning = peer_tuning(made.observation_space, arguments.peer_config) if agent == TUNED_PEER else {}
        check_recordable(tuning)
        for seed in arguments.peer_seeds if is_peer and arguments.peer_seeds else arguments.seeds:
            scoring, keeps = (arguments.episodes, arguments.max_steps), arguments.keep_checkpoints and not is_peer
            job = Job(dataclasses.replace(config, seed=seed), tuning, *scoring, keeps)
            jobs[job.name] = job  # once, if the agent has none of the settings that are swept
    return list(jobs.values())


def _config(env: str, agent: str, values: dict[str, Any], arguments: Arguments) -> RunConfig:
    base, is_peer = updated(RunConfig(), for_agent(values, agent)), agent in PEERS
    if base.workers > 1:
        raise InputError("a benchmark gives each run one process: set workers to 1, and use --jobs")
    if is_peer:  # of our settings, only a single copy is for it too
        n_envs = 1 if base.training.n_envs == 1 else None
        base = dataclasses.replace(base, network=AgentSettings(), training=PPOSettings(n_envs), steps=None)
    return dataclasses.replace(
        base,
        env=env,
        agent=agent,
        steps=base.steps if arguments.steps is None else arguments.steps,
        minutes=arguments.peer_minutes if is_peer and arguments.peer_minutes is not None else arguments.minutes,
        solved_at=arguments.solved_at if arguments.steps or arguments.solved_at is not None else base.solved_at,
    )


def check_recordable(*settings: object) -> None:
    try:
        json.dumps(settings)
    except TypeError as error:
        raise InputError(f"settings must be numbers, text, true, false, lists or tables: {error}") from error


def peer_tuning(observation_space: Space[Any], path: Path | None) -> dict[str, Any]:
    from reconmem.scripts.benchmark import peer  # it needs an extra

    usual, given = peer.default_tuning(observation_space), peer.checked_tuning(read_toml(path) if path else {})
    return usual | given | {"policy_kwargs": usual["policy_kwargs"] | given.get("policy_kwargs", {})}


def carry_out(jobs: list[Job], runs: Path, arguments: Arguments) -> list[Result]:
    """Save the result of each job that finishes, and return the failures of the others."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped too
    address = arguments.ray_address
    outcomes = workers.on_ray(jobs, address) if address else workers.locally(jobs, arguments.jobs)
    failures = []
    with contextlib.closing(outcomes):
        for job, outcome in outcomes:
            if isinstance(outcome, workers.Failure):
                print(f"{job.name} failed: {outcome.cause}\n{outcome.traceback}".rstrip(), file=sys.stderr)
                failures.append({"name": job.name, **job.identity, "cause": outcome.cause})
            else:
                if checkpoint := outcome.pop("checkpoint", None):
                    _keep(RunFolder(runs / job.name), job.config, checkpoint)
                with atomic_write(runs / f"{job.name}.json") as file:
                    file.write(to_json(outcome).encode())
                console.print(f"{job.name}: {outcome['mean_return']:.3f} after {outcome['seconds']:,.0f} s")
    return failures


def _keep(folder: RunFolder, config: RunConfig, checkpoint: bytes) -> None:
    folder.path.mkdir(exist_ok=True)
    folder.write_config(config)
    with atomic_write(folder.checkpoint_path) as file:
        file.write(checkpoint)


def read_result(path: Path) -> Result:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}): delete it to run it again") from error


if __name__ == "__main__":
    run(main, sys.argv[1:])
