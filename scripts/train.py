"""`reconmem train`"""

import dataclasses
import shlex
import signal
import sys
from contextlib import closing

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from reconmem.agents.ppo import MemoryPPO
from reconmem.agents.training.horizon import Horizon
from reconmem.agents.training.pace import Pace
from reconmem.agents.training.workers import Workers
from reconmem.errors import InputError
from reconmem.scripts.arguments.train import Arguments, parse_train
from reconmem.scripts.console import console, needs_traceback, parse, parse_env_kwargs, run
from reconmem.scripts.runs import launch, resuming
from reconmem.scripts.runs.arena import Arena
from reconmem.scripts.runs.callbacks import Checkpoints, ProgressBar
from reconmem.scripts.runs.config import (
    DEFAULT_ENV,
    RunConfig,
    for_agent,
    read_config,
    reread,
    updated,
)
from reconmem.scripts.runs.environments import chosen_wrappers, trusted
from reconmem.scripts.runs.evaluations import Evaluations
from reconmem.scripts.runs.folder import RunFolder
from reconmem.scripts.runs.models import opened_model

UNLIMITED_STEPS = 10**15
RESUME = "reconmem train --resume --out"


def main(args: list[str]) -> None:
    start(args)


def start(args: list[str]) -> bool:
    """Return whether the run reached its end, and was not interrupted."""
    arguments, (rank, _) = parse_train(args), launch.torchrun_place() or (0, 1)
    if rank:
        launch.follow_torchrun()
        return True
    if arguments.resume and not arguments.out:
        raise InputError("--resume needs the run's folder as --out")
    if arguments.env_id and arguments.env not in (None, arguments.env_id):
        raise InputError(f"name one environment, not both {arguments.env_id} and {arguments.env}")
    folder = RunFolder(arguments.out) if arguments.out else None
    saved = folder.read_config() if folder and arguments.resume else None
    config = resolve(arguments, args, saved)
    torch.set_num_threads(config.threads)
    return resume(config, folder, saved) if folder and saved else begin(config, folder)


def begin(config: RunConfig, folder: RunFolder | None) -> bool:
    if folder:
        folder.check_unused()
    with opened_model(config) as model:  # first, so that bad settings leave no folder behind
        existed = bool(folder and folder.path.exists())
        folder = folder or RunFolder.create_default(config)
        with folder.locked():
            folder.check_unused()
            folder.write_config(config)
            try:
                return train(model, config, folder)
            except Exception:
                if not model.num_timesteps:
                    folder.discard(keep_folder=existed)
                raise


def resume(config: RunConfig, folder: RunFolder, saved: RunConfig) -> bool:
    resuming.check_same_run(saved, config)
    with folder.locked():
        checkpoint = resuming.latest_checkpoint(folder)
        with opened_model(config, checkpoint) as model:
            if checkpoint:
                resuming.check_changes_matter(saved, config, model)
            if saved.task != config.task:  # what was left to learn is of the earlier task
                model.pace, model.horizon = Pace(), Horizon()
            return train(model, config, folder, saved)


def resolve(arguments: Arguments, args: list[str], saved: RunConfig | None) -> RunConfig:
    """Layer the defaults or the resumed run, then the --config file, then the options."""
    values = read_config(arguments.config) if arguments.config else {}
    env_id = arguments.env_id or arguments.env or trusted(values.get("env", saved.env if saved else DEFAULT_ENV))
    options = parse_env_kwargs(arguments.env_kwargs)
    if (agent := parse("train", Arguments(run=RunConfig(agent="")), args).run.agent) and not saved:
        values = for_agent(values, agent)
    base = updated(saved or RunConfig(), {**values, "env": env_id})
    base = dataclasses.replace(base, wrappers=chosen_wrappers(arguments.wrappers, base.wrappers))
    _, workers = (place := launch.torchrun_place()) or (0, base.workers)
    given = parse(
        "train", Arguments(run=dataclasses.replace(base, steps=None, minutes=None, workers=workers)), args
    ).run
    if place and given.workers != workers:
        raise InputError(f"torchrun has started {workers} workers, not {given.workers}: leave out --workers")
    limits = given if given.steps or given.minutes else base
    env_kwargs = {**base.env_kwargs, **options}
    config = reread(dataclasses.replace(given, steps=limits.steps, minutes=limits.minutes, env_kwargs=env_kwargs))
    if not config.eval_episodes and config.solved_at not in (None, base.solved_at):
        raise InputError("solved_at needs evaluations, and eval_episodes is 0")
    if not (config.steps or config.minutes or config.eval_episodes):
        raise InputError("a run with no evaluations has no end: give --steps or --minutes")
    return config


def train(model: MemoryPPO, config: RunConfig, folder: RunFolder, saved: RunConfig | None = None) -> bool:
    """`saved` is the configuration with which a resumed run was left."""
    where = shlex.quote(str(folder.path))
    if not _remaining(model, config):
        if not folder.checkpoint_path.exists():
            model.save(folder.checkpoint_path)
        console.print(
            f"{folder.path} has finished, after {model.num_timesteps:,} steps and {model.seconds / 60:.1f} minutes. "
            "To train on, raise --steps or --minutes, which count from the start of the run."
        )
        return True
    team = f" with {config.workers} workers" * (config.workers > 1)
    console.print(f"Training {config.agent} on {config.env}{team} in {folder.path}, from step {model.num_timesteps:,}")
    console.print(f"Curves: tensorboard --logdir {where}")

    checkpoints = Checkpoints(model, config, folder, saved)
    model.verbose = 1  # shows the pre-training
    model.set_logger(Logger(str(folder.path), [checkpoints.logs]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until there is something to save
    with closing(Arena(config, model, borrows=model.n_envs == 1)) as arena, closing(model.logger), closing(checkpoints):
        try:
            with launch.leading(config) as workers:
                _learn(model, workers, checkpoints, Evaluations(model, arena, checkpoints))
        except KeyboardInterrupt:
            checkpoints.interrupted = True
        except Exception as error:
            has_diverged = isinstance(error, FloatingPointError) and not needs_traceback(error)
            if not has_diverged and checkpoints.rescue():  # else the last checkpoint is the better one
                console.print(f"Saved at step {model.num_timesteps:,}. Carry on with: {RESUME} {where}")
            raise
    if checkpoints.interrupted:
        console.print(f"Stopped. Carry on with: {RESUME} {where}")
    else:
        console.print(f"Done. Score it with: reconmem eval {where}\nCurves: tensorboard --logdir {where}")
    return not checkpoints.interrupted


def _learn(model: MemoryPPO, workers: Workers, checkpoints: Checkpoints, evaluations: Evaluations) -> None:
    config, progress = checkpoints.config, ProgressBar()
    callbacks: list[BaseCallback] = [checkpoints, evaluations, progress]
    with closing(progress):
        while left := _remaining(model, config):
            steps = workers.from_leader(left[0])
            model.learn(steps, callbacks, reset_num_timesteps=False, minutes=left[1], distributed=workers.count > 1)
            goes_on = evaluations.waiting and _remaining(model, config) and evaluations.evaluate()
            if not goes_on or evaluations.ending.reason:
                break
    checkpoints.save()
    workers.from_leader(0)
    if evaluations.ending.reason:
        console.print(evaluations.ending.reason)
    elif not checkpoints.interrupted:
        evaluations.evaluate()


def _remaining(model: MemoryPPO, config: RunConfig) -> tuple[int, float | None] | None:
    """The steps and minutes that are left, unless either has run out."""
    steps = (config.steps or UNLIMITED_STEPS) - model.num_timesteps
    minutes = config.minutes - model.seconds / 60 if config.minutes else None
    return (steps, minutes) if steps > 0 and (minutes is None or minutes > 1e-9) else None


if __name__ == "__main__":
    run(main, sys.argv[1:])
