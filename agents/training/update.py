"""Learn from a rollout."""

import itertools
from collections import defaultdict
from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np
import torch
from stable_baselines3.common.utils import explained_variance

from reconmem.agents.networks.encoders import refit_raw_inputs, train_encoder_further
from reconmem.agents.settings import PPOSettings
from reconmem.agents.training.losses import ppo_loss
from reconmem.agents.training.rollout import Rollout, eventfulness
from reconmem.memory.encoders.statistics import RunningStandardiser

if TYPE_CHECKING:
    from reconmem.agents.ppo import MemoryPPO


DECODE_EVERY = 8  # updates. Only a recall that is decoded again trains its key's gates
SHORT_EPISODE = 64  # steps, which always get room


def update(model: MemoryPPO, rollout: Rollout, settings: PPOSettings) -> dict[str, float]:
    """PPO's epochs, with `settings` that are resolved and scheduled. Returns the curves to log."""
    policy, pace, workers = model.policy, model.pace, model.workers
    returns, values, elapsed, advantages, novelty, rewards, ended = workers.joined(rollout.outcomes()).unbind(1)
    policy.critic.rescale(policy.critic.fit_time(returns, values, elapsed.long()))
    unit = pace.advantage_unit(advantages.std(correction=0).item())
    pace.note_events(eventfulness(rewards, ended, settings.gamma))
    pace.note_novelty(novelty.std(correction=0).item())
    if settings.normalize_advantage:
        rollout.advantages = (rollout.advantages - advantages.mean()) / unit
    rollout.advantages = rollout.advantages + rollout.novelty
    policy.optimizer.set_learning_rate(step_size := settings.learning_rate * pace.stake * pace.trust)
    with policy.agent.encoder.thawed() if rollout.encodes_again else nullcontext():
        curves = _descend(model, rollout, settings)
    pace.note_divergence(workers.mean(curves["approx_kl"]), model.num_timesteps)
    if settings.encoder_updates or settings.trains_encoder:
        with workers.averaging_changes(policy.agent.encoder.adaptable()):
            losses = train_encoder_further(policy, rollout.all_observations, settings, pace.stake, model.generator)
        curves |= {f"encoder_{name}_loss": loss for name, loss in losses.items()}
    _follow_inputs(model, rollout)
    return curves | {
        "explained_variance": explained_variance(values.cpu().numpy(), returns.cpu().numpy()),
        "learning_rate": settings.learning_rate,
        "step_size": step_size,
        "gae_lambda": rollout.gae_lambda,
        "reach": model.horizon.reach,
        "stake": model.pace.stake,
        "ent_coef": settings.ent_coef or 0.0,
        "clip_range": settings.clip_range,
    }


def _descend(model: MemoryPPO, rollout: Rollout, settings: PPOSettings) -> dict[str, float]:
    """A gradient step on each minibatch. Returns the means of the loss's parts."""
    optimizer, history = model.policy.optimizer, defaultdict(list)
    parameters = list(optimizer.named_parameters().values())
    epochs = (rollout.minibatches(model.batch_size, model.generator) for _ in range(settings.n_epochs))
    for batch in itertools.chain.from_iterable(epochs):
        if model._n_updates % DECODE_EVERY == 0:
            batch = batch._replace(steps=batch.steps._replace(recalled=None))
        loss, parts = ppo_loss(model.policy, batch, settings, model.pace, model.num_timesteps, model.horizon.blame)
        for name, part in parts.items():
            history[name].append(part)
        if settings.target_kl is not None and model.workers.mean(parts["approx_kl"]) > 1.5 * settings.target_kl:
            break
        optimizer.zero_grad()
        loss.backward()
        model.workers.average_gradients(parameters)
        if not torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm).isfinite():
            raise FloatingPointError(f"the gradient is not finite at step {model.num_timesteps:,}")
        optimizer.step()
        model._n_updates += 1
    return {name: float(np.mean(parts)) for name, parts in history.items()}


def _follow_inputs(model: MemoryPPO, rollout: Rollout) -> None:
    """Between rollouts, so that a replay sees each step as it was collected."""
    policy, workers = model.policy, model.workers
    refit_raw_inputs(policy, rollout.observations[:: workers.count], workers.joined)
    policy.agent.encoder.fit_rewards(workers.joined(rollout.steps.reward))
    standardisers = [module for module in policy.modules() if isinstance(module, RunningStandardiser)]
    with workers.averaging_changes(part for each in standardisers for part in (each.mean, each.variance)):
        for standardiser in standardisers:
            standardiser.update(model.pace.stake)
    policy.agent.make_room(min(model.longest_episode, max(_usual_length(model, rollout), SHORT_EPISODE)))


def _usual_length(model: MemoryPPO, rollout: Rollout) -> int:
    """Twice that of the episode that a typical step is in. Early play wanders for far longer than good play needs."""
    finished = np.array([episode["l"] for episode in model.ep_info_buffer or ()], float)
    under_way = 2 * rollout.steps.situation.elapsed.float().mean().item()
    return int(2 * max(finished @ finished / finished.sum(), under_way)) if len(finished) else model.longest_episode
