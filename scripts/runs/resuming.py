"""Where a run carries on from, and what it may change as it does."""

import dataclasses
from pathlib import Path
from typing import Any

from reconmem.agents.ppo import MemoryPPO
from reconmem.agents.settings.effects import check_effects
from reconmem.errors import InputError
from reconmem.scripts.console import console
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.folder import RunFolder

PRETRAINING = ("pretrain_steps", "pretrain_updates")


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
    """Refuse to change a setting that can no longer have an effect on `model`, or never could."""
    changed = {name: value for name, value in vars(saved.training).items() if value != getattr(config.training, name)}
    for name in sorted(changed.keys() & PRETRAINING):
        raise InputError(f"the run's pre-training is over, so it keeps its {name}, which is {changed[name]!r}")
    kept = (vars(config.network) | vars(config.training)).keys() - changed
    check_effects(model.agent_name, config.network, config.training, model.policy.agent.encoder, exempt=kept)


def _identity(config: RunConfig) -> dict[str, Any]:
    network = dataclasses.asdict(config.network)
    return {"agent": config.agent, "seed": config.seed, **network, "environment": config.env_name}
