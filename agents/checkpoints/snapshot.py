"""What a checkpoint holds: all that `MemoryPPO` needs to act, and to carry on training."""

import dataclasses
from collections import deque
from typing import TYPE_CHECKING, Any

from torch import Tensor

from reconmem.agents.checkpoints import migrations, normalisation
from reconmem.agents.checkpoints.spaces import describe_space
from reconmem.agents.networks.extractor import recalled_keywords
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.training.horizon import Horizon
from reconmem.agents.training.pace import Pace
from reconmem.agents.training.withholding import Returns, Withholding
from reconmem.archive import AnyPath, Format, prefixed, section
from reconmem.errors import InputError

if TYPE_CHECKING:
    from reconmem.agents.ppo import MemoryPPO

CHECKPOINT = Format("checkpoint", version=10)
COUNTERS = ("num_timesteps", "_n_updates", "rollouts", "longest_episode", "seconds")


def describe(model: MemoryPPO) -> tuple[dict[str, Any], dict[str, Tensor]]:
    description = {
        "agent": model.agent_name,
        "observation_space": describe_space(model.observation_space),
        "action_space": describe_space(model.action_space),
        "policy_kwargs": dataclasses.asdict(model.agent_settings),
        "extractor": model.extractor_recipe.describe() if model.extractor_recipe else {},
        "settings": dataclasses.asdict(model.settings),
        "schedules": sorted({*model.schedules, *model.missing_schedules}),
        "seed": model.seed,
        "tensorboard_log": model.tensorboard_log,
        "counters": {name.lstrip("_"): getattr(model, name) for name in COUNTERS},
        "pace": dataclasses.asdict(model.pace),
        "horizon": dataclasses.asdict(model.horizon),
        "withholding": dataclasses.asdict(model.withholding),
        "episodes": [{"r": float(episode["r"]), "l": int(episode["l"])} for episode in model.ep_info_buffer or ()],
        "successes": [float(success) for success in model.ep_success_buffer or ()],
        "normalisation": None,
    }
    tensors = {"generator": model.generator.get_state(), **prefixed("policy", model.policy.state_dict())}
    tensors |= prefixed("banks", model.lasting_banks)
    for name, parameter in model.policy.named_parameters():
        tensors |= prefixed(f"optimizer/{name}", model.policy.optimizer.state.get(parameter, {}))
    if normaliser := model.get_vec_normalize_env():
        description["normalisation"], statistics = normalisation.describe(normaliser)
        tensors |= prefixed("normalisation", statistics)
    return description, tensors


def read(path: AnyPath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """With its description brought to today's format."""
    description, tensors = CHECKPOINT.read(path)
    with CHECKPOINT.interpreting(path):
        return migrations.migrated_description(description), tensors


def arguments(description: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The constructor's keywords: those that were saved, with `changes`."""
    given, extractor = changes.get("policy_kwargs", {}), description["extractor"]
    network = description["policy_kwargs"] | (extractor and recalled_keywords(extractor, given)) | given
    saved = {name: description[name] for name in ("seed", "tensorboard_log")}
    return saved | description["settings"] | changes | {"policy_kwargs": network}


def restore_parameters(model: MemoryPPO, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """The weights, and what belongs to them: the optimiser's moments, and what training has found out about them."""
    policy = model.policy
    tensors = fitted(policy, description, tensors)
    policy.load_state_dict(section("policy", tensors))
    trainable = policy.optimizer.named_parameters()
    moments = {index: section(f"optimizer/{name}", tensors) for index, name in enumerate(trainable)}
    state = {index: values for index, values in moments.items() if values}
    policy.optimizer.load_state_dict({**policy.optimizer.state_dict(), "state": state})
    model.pace, model.horizon = Pace(**description["pace"]), Horizon(**description["horizon"])
    model.withholding = Withholding(**{name: Returns(**each) for name, each in description["withholding"].items()})


def restore(model: MemoryPPO, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    restore_parameters(model, description, tensors)
    for name in COUNTERS:
        setattr(model, name, description["counters"][name.lstrip("_")])
    model.lasting_banks = section("banks", tensors) if model.agent_settings.persistent else {}
    model.generator.set_state(tensors["generator"])
    model.ep_info_buffer = deque(description["episodes"], maxlen=model._stats_window_size)
    model.ep_success_buffer = deque(description["successes"], maxlen=model._stats_window_size)
    if description["normalisation"]:
        statistics = section("normalisation", tensors)
        model._vec_normalize_env = normalisation.build(
            description["normalisation"], statistics, model.observation_space
        )


def share(model: MemoryPPO) -> None:
    """Give every worker the leader's agent and settings, with random numbers of its own."""
    workers = model.workers
    if len(set(workers.gathered((model.n_envs, model.n_steps)))) > 1:
        raise InputError("every worker must have as many copies of the environment, and as many n_steps")
    if model.get_vec_normalize_env():
        raise InputError("workers cannot share a VecNormalize: leave it out, since the agent scales its own inputs")
    model.settings, (description, tensors) = workers.from_leader((model.settings, describe(model)))
    if not workers.leads:
        restore(model, description | {"version": CHECKPOINT.version}, tensors)
        model.generator.manual_seed(model._draw_seed() + workers.rank)


def fitted(policy: MemoryPolicy, description: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """`tensors` in today's format, if they have the shapes of `policy`, which may be on the `meta` device."""
    own = policy.state_dict()
    tensors = migrations.migrated_tensors(description["version"], tensors, own)
    given = section("policy", tensors)
    for name in sorted({*own, *given}):
        shapes = [tuple(weights[name].shape) if name in weights else "missing" for weights in (given, own)]
        if shapes[0] != shapes[1]:
            raise InputError(f"the weights do not fit the agent: {name} is {shapes[0]}, and the agent's is {shapes[1]}")
    return tensors
