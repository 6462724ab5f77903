"""`reconmem eval`"""

import contextlib
import dataclasses
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import torch
import tyro
from rich.table import Table

from reconmem.agents import normalisation
from reconmem.agents.base import OPERATIONS
from reconmem.agents.evaluation import MAX_STEPS, Evaluation, evaluate
from reconmem.agents.observations import check_spaces
from reconmem.agents.ppo import MemoryPPO
from reconmem.agents.settings import check_range
from reconmem.envs.factory import make_vec_env
from reconmem.errors import InputError
from reconmem.scripts.callbacks import own_global_generators
from reconmem.scripts.config import RunConfig
from reconmem.scripts.console import Repeatable, console, parse, parse_env_kwargs, run
from reconmem.scripts.run_folder import RunFolder, trusted


@dataclass(frozen=True)
class Arguments:
    """Score a trained agent on episodes that training never saw."""

    run: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")] = None
    """A run's folder or, with --env, a checkpoint file."""
    best: bool = False
    """Score the agent that did best in the run's evaluations, in place of the last."""
    episodes: int = 200
    seed: int = 0
    env: str | None = None
    """Play this environment in place of the run's own."""
    env_kwargs: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=VALUE ...")] = field(default_factory=list)
    """Options of the environment, on top of the run's own."""
    lesion: Annotated[Repeatable, tyro.conf.arg(metavar="OPERATION ...")] = field(default_factory=list)
    """Make look, working or reconstructive return zeros."""
    deterministic: bool = True
    """Take the likeliest operation and action, in place of sampling them."""
    max_steps: int = MAX_STEPS
    """Cut an episode short after this many steps."""
    json: bool = False
    """Print one JSON object."""
    device: str = "auto"
    threads: int = 1


def main(args: list[str]) -> None:
    """Score a trained agent."""
    arguments = parse("eval", Arguments(), args)
    check_range("episodes", arguments.episodes, 1, 10**7, whole=True)
    check_range("seed", arguments.seed, 0, 2**32 - 1, whole=True)
    check_range("threads", arguments.threads, 1, 1024, whole=True)
    check_range("max_steps", arguments.max_steps, 1, whole=True)
    torch.set_num_threads(arguments.threads)
    path, config = find_run(arguments)
    env_id = arguments.env or trusted(config.env)
    is_own_env = RunConfig(env=env_id).env_name == config.env_name
    env_kwargs = {**(config.env_kwargs if is_own_env else {}), **parse_env_kwargs(arguments.env_kwargs)}
    lesions = [name for group in arguments.lesion for name in group]

    model = MemoryPPO.load(path, device=arguments.device)
    with own_global_generators(arguments.seed), contextlib.redirect_stdout(sys.stderr):  # environments may print
        env = make_vec_env(env_id, min(arguments.episodes, model.settings.n_envs), env_kwargs)
        if normaliser := model.get_vec_normalize_env():
            env = normalisation.normalised(env, normaliser, training=False)
        check_spaces(env, model.observation_space, model.action_space)
        result = evaluate(
            model.policy, env, arguments.episodes, arguments.seed, lesions, arguments.deterministic, arguments.max_steps
        )
        env.close()
    if arguments.json:
        print(json.dumps({**dataclasses.asdict(result), "head_released": model.warmup.released}))
    else:
        show(result, model)


def find_run(arguments: Arguments) -> tuple[Path, RunConfig]:
    if arguments.run is None:
        raise InputError("name the run's folder: reconmem eval DIR")
    if arguments.run.is_file():
        if not arguments.env:
            raise InputError(f"{arguments.run} is a file: give a run's folder, or name the environment with --env")
        return arguments.run, RunConfig(env=arguments.env)
    folder = RunFolder(arguments.run)
    config = folder.read_config()
    path = folder.best_path if arguments.best else folder.checkpoint_path
    if not path.exists():
        raise InputError(f"{folder.path} has no {path.name} yet: carry it on with reconmem train --resume")
    return path, config


def show(result: Evaluation, model: MemoryPPO) -> None:
    console.print(f"Mean return   {result.mean_return:.3f} (deviation {result.std_return:.3f})")
    if result.success_rate is not None:
        console.print(f"Success rate  {result.success_rate:.3f}")
    cut = f", {result.cut_short:,} of them cut short by --max-steps" if result.cut_short else ""
    console.print(f"Episodes      {result.episodes:,} of {result.mean_length:,.1f} steps on average{cut}")
    if model.policy.agent.max_operations:
        table = Table("Operations a step", *OPERATIONS, box=None, padding=(0, 2, 0, 0))
        for phase, counts in [("all steps", result.ops_per_step), *result.ops_per_step_by_phase.items()]:
            table.add_row(phase, *(f"{count:.3f}" for count in counts.values()))
        console.print(table)
        if not model.warmup.released:
            console.print(
                "The reads had not proved useful in training, so the head still follows the warm-up's routine."
            )


if __name__ == "__main__":
    run(main, sys.argv[1:])
