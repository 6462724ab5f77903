"""Where a run carries on from, and what it may change as it does."""

import dataclasses
from pathlib import Path
from typing import Any

from reconmem.agents.ppo import MemoryPPO
from reconmem.errors import InputError
from reconmem.scripts.console import console
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.folder import RunFolder

PRETRAINING = ("pretrain_steps", "pretrain_updates")
WARMUP = ("routine", "skip_rate", "release_usefulness", "max_warmup_steps")


def latest_checkpoint(folder: RunFolder) -> Path | None:
    if folder.checkpoint_path.exists():
        return folder.checkpoint_path
    missing = f"{folder.path} has no {folder.checkpoint_path.name}"
    if folder.best_path.exists() and folder.best_path.stat().st_size:
        console.print(f"{missing}, so the run carries on from {folder.best_path.name}.")
        return folder.best_path
    console.print(f"{missing}, so the run starts again from step 0.")
    return None


def check_same_run(saved: RunConfig, config: RunConfig) -> None:
    fixed, asked = _identity(saved), _identity(config)
    for name, value in fixed.items():
        if asked[name] != value:
            raise InputError(f"a resumed run keeps its {name}, which is {value!r}, not {asked[name]!r}")


def check_changes_matter(saved: RunConfig, config: RunConfig, model: MemoryPPO) -> None:
    """Refuse to change the settings of a stage that `model` has left behind."""
    for stage, names in {"pre-training": PRETRAINING, "warm-up": WARMUP * model.warmup.released}.items():
        for name in names:
            if (value := getattr(saved.training, name)) != getattr(config.training, name):
                raise InputError(f"the run's {stage} is over, so it keeps its {name}, which is {value!r}")


def _identity(config: RunConfig) -> dict[str, Any]:
    network = dataclasses.asdict(config.network)
    return {"agent": config.agent, "seed": config.seed, **network, "environment": config.env_name}
