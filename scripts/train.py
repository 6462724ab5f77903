"""`reconmem train`"""

import dataclasses
import shlex
import signal
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import torch
import tyro
from stable_baselines3.common.utils import set_random_seed

from reconmem.agents.ppo import MemoryPPO
from reconmem.envs.factory import training_env
from reconmem.errors import InputError
from reconmem.scripts.console import Repeatable, console, parse, parse_env_kwargs, run
from reconmem.scripts.runs.callbacks import Checkpoints, Evaluations, ProgressBar, tensorboard_logger
from reconmem.scripts.runs.config import DEFAULT_ENV, RunConfig, preset, read_config, updated
from reconmem.scripts.runs.folder import RunFolder, trusted

UNLIMITED_STEPS = 10**15


@dataclass(frozen=True)
class Arguments:
    """Train an agent. The run's folder gets its configuration, its checkpoint and TensorBoard events."""

    env_id: Annotated[str | None, tyro.conf.Positional, tyro.conf.arg(metavar="ENV_ID")] = None
    """Env-v0, or module:Env-v0 for a module in the working directory. By default, reconmem/CuedRecall-v0."""
    env: str | None = None
    """The same as ENV_ID."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of the environment."""
    out: Path | None = None
    """The run's folder. By default, a new one in runs/."""
    resume: bool = False
    """Carry on the run in --out from its last checkpoint."""
    config: Path | None = None
    """A TOML file of settings, such as a run's config.toml. Options override it."""
    run: RunConfig = field(default_factory=RunConfig)


def main(args: list[str]) -> None:
    """Train an agent."""
    start(args)


def start(args: list[str]) -> bool:
    """Return whether the run reached its end, and was not interrupted."""
    arguments = parse("train", Arguments(), args)
    if arguments.resume and not arguments.out:
        raise InputError("--resume needs the run's folder as --out")
    folder = RunFolder(arguments.out) if arguments.out else None
    config = resolve(arguments, args, folder)
    torch.set_num_threads(config.threads)
    if folder and arguments.resume:
        with folder.locked():
            return train(load(config, folder) if folder.checkpoint_path.exists() else create(config), config, folder)
    if folder:
        folder.check_unused()
    model = create(config)  # first, so that bad settings leave no folder behind
    folder = folder or RunFolder.create_default(config)
    with folder.locked():
        folder.check_unused()
        return train(model, config, folder)


def resolve(arguments: Arguments, args: list[str], folder: RunFolder | None) -> RunConfig:
    """Layer the environment's preset or the resumed run, then the --config file, then the options."""
    values = read_config(arguments.config) if arguments.config else {}
    saved = folder.read_config() if folder and arguments.resume else None
    env_id = arguments.env_id or arguments.env or trusted(values.get("env", saved.env if saved else DEFAULT_ENV))
    options = parse_env_kwargs(arguments.env_kwargs)
    agent = parse("train", Arguments(run=updated(RunConfig(), values)), args).run.agent
    base = saved or preset(env_id, [*values.get("env_kwargs", ()), *options], agent)
    base = updated(base, {**values, "env": env_id})
    given = parse("train", Arguments(run=dataclasses.replace(base, steps=None, minutes=None)), args).run
    limits = given if given.steps or given.minutes else base
    env_kwargs = {**base.env_kwargs, **options}
    config = dataclasses.replace(given, steps=limits.steps, minutes=limits.minutes, env_kwargs=env_kwargs)
    config = updated(RunConfig(), tomllib.loads(config.to_toml()))  # train with just what the file will reproduce
    if not (config.steps or config.minutes):
        raise InputError("the run has no end: give --steps or --minutes")
    if saved:
        fixed, asked = _identity(saved), _identity(config)
        for name, value in fixed.items():
            if asked[name] != value:
                raise InputError(f"a resumed run keeps its {name}, which is {value!r}, not {asked[name]!r}")
    return config


def _identity(config: RunConfig) -> dict[str, Any]:
    """What a resumed run cannot change."""
    network = dataclasses.asdict(config.network)
    return {"agent": config.agent, "seed": config.seed, **network, "environment": config.env_name}


def create(config: RunConfig) -> MemoryPPO:
    network = dataclasses.asdict(config.network)
    set_random_seed(config.seed)  # for environments that draw from the global generators as they are made
    return MemoryPPO(config.agent, policy_kwargs=network, seed=config.seed, **_keywords(config))


def load(config: RunConfig, folder: RunFolder) -> MemoryPPO:
    return MemoryPPO.load(folder.checkpoint_path, **_keywords(config))


def _keywords(config: RunConfig) -> dict[str, Any]:
    env = training_env(config.env, config.training.n_envs, config.env_kwargs, config.easier)
    return {"env": env, "device": config.device, **dataclasses.asdict(config.training)}


def train(model: MemoryPPO, config: RunConfig, folder: RunFolder) -> bool:
    where = shlex.quote(str(folder.path))
    steps = (config.steps or UNLIMITED_STEPS) - model.num_timesteps
    minutes = config.minutes - model.seconds / 60 if config.minutes else None
    if steps <= 0 or (minutes is not None and minutes <= 0):
        console.print(
            f"{folder.path} has finished, after {model.num_timesteps:,} steps and {model.seconds / 60:.1f} minutes. "
            "To train on, raise --steps or --minutes, which count from the start of the run."
        )
        return True
    folder.write_config(config)
    console.print(f"Training {config.agent} on {config.env} in {folder.path}, from step {model.num_timesteps:,}")
    console.print(f"Curves: tensorboard --logdir {where}")

    model.verbose = 1  # shows the pre-training
    model.set_logger(tensorboard_logger(folder.path, model.num_timesteps))
    checkpoints = Checkpoints(folder.checkpoint_path, config.checkpoint_seconds)
    evaluations, progress = Evaluations(config, checkpoints, folder.best_path), ProgressBar()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until there is something to save
    try:
        model.learn(steps, [checkpoints, evaluations, progress], reset_num_timesteps=False, minutes=minutes)
        if evaluations.solved:
            console.print(f"Solved: two evaluations in a row reached {config.solved_at:g}.")
        last = None if checkpoints.interrupted or evaluations.solved else evaluations.evaluate()
        if last and last.mean_return < evaluations.best_return:
            console.print(f"An earlier agent scored {evaluations.best_return:.3f}: reconmem eval {where} --best")
    except KeyboardInterrupt:
        checkpoints.interrupted = True
    finally:
        progress.bar.stop()
        model.logger.close()
    if checkpoints.interrupted:
        console.print(f"Stopped. Carry on with: reconmem train --resume --out {where}")
    else:
        console.print(f"Done. Score it with: reconmem eval {where}\nCurves: tensorboard --logdir {where}")
    return not checkpoints.interrupted


if __name__ == "__main__":
    run(main, sys.argv[1:])
