"""The loss: PPO with one probability ratio for each environment step, over its operations and its action."""

import torch
from torch import Tensor

from reconmem.agents.networks import head
from reconmem.agents.policy import Decision, MemoryPolicy
from reconmem.agents.settings import PPOSettings
from reconmem.agents.training.rollout import Minibatch

MAX_LOG_RATIO = 10
IMITATION_WEIGHT = 0.1


def replay(policy: MemoryPolicy, batch: Minibatch) -> Decision:
    """Run the agent again over `batch`, with the operations that it chose then. This uses up `batch.state`."""
    return policy.replay(batch.steps.situation, batch.state, batch.steps.operations, batch.steps.actions)


def step_log_prob(policy: MemoryPolicy, decision: Decision, actions: Tensor, released: bool) -> Tensor:
    log_prob = policy.actions.log_prob(decision.distribution, actions)
    return log_prob + head.log_prob(decision.thought) if released else log_prob


def ppo_loss(
    policy: MemoryPolicy, batch: Minibatch, settings: PPOSettings, released: bool
) -> tuple[Tensor, dict[str, float]]:
    """Return the loss, and its parts under Stable-Baselines3's names."""

    def mean(values: Tensor) -> Tensor:
        return (values * batch.weights).sum()

    decision = replay(policy, batch)
    log_ratio = step_log_prob(policy, decision, batch.steps.actions, released) - batch.steps.log_prob
    log_ratio = log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
    value = decision.value
    if settings.clip_range_vf is not None:
        value = value.clamp(batch.steps.value - settings.clip_range_vf, batch.steps.value + settings.clip_range_vf)
    parts = {
        "policy_gradient_loss": -mean(torch.minimum(ratio * batch.advantages, clipped * batch.advantages)),
        "value_loss": mean(((value - batch.returns) / policy.critic.deviation).square()),
        "entropy_loss": -mean(policy.actions.entropy(decision.distribution)),
        "barrier_loss": mean(policy.actions.barrier(decision.distribution)),
        "agent_penalty": mean(decision.thought.penalty),
        "approx_kl": mean(ratio - 1 - log_ratio),
        "clip_fraction": mean(ratio != clipped),
    }
    weights = {
        "policy_gradient_loss": 1.0,
        "value_loss": settings.vf_coef,
        "entropy_loss": settings.ent_coef or 0.0,
        "barrier_loss": settings.barrier_coef,
        "agent_penalty": 1.0,
        "head_entropy_loss": settings.head_ent_coef,
        "head_barrier_loss": settings.barrier_coef,
        "head_imitation_loss": IMITATION_WEIGHT,
    }
    if policy.agent.max_operations and released:
        parts["head_entropy_loss"] = -mean(head.entropy(decision.thought))
        parts["head_barrier_loss"] = mean(head.barrier(decision.thought))
    elif policy.agent.max_operations:
        parts["head_imitation_loss"] = mean(head.imitation_loss(decision.thought))
    loss = torch.stack([weight * parts[name] for name, weight in weights.items() if name in parts]).sum()
    return loss, {name: part.item() for name, part in {**parts, "loss": loss}.items()}
