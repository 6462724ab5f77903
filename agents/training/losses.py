"""The loss: PPO with one probability ratio for each environment step, over its operations and its action."""

import torch
from torch import Tensor

from reconmem.agents.networks import head
from reconmem.agents.policy import Decision, MemoryPolicy
from reconmem.agents.settings import PPOSettings
from reconmem.agents.training.pace import Pace, probability_floor
from reconmem.agents.training.rollout import Minibatch
from reconmem.memory.encoders.statistics import OUTLIER

MAX_LOG_RATIO = 10
BARRIER = 0.01  # the weight of a penalty on all but extinct actions, which entropy is too weak to revive
FLOOR_WEIGHT = 2.0
# The head is drawn to its prior by this much for each unit of surprise, and by a little even where there is none.
CURIOSITY, LATER_CURIOSITY, LEAST_CURIOSITY = 0.15, 0.1, 0.001
TOLERANCE = 0.125  # of surprise, for each rival that a read has: trying one then costs the others their turn


def replay(policy: MemoryPolicy, batch: Minibatch) -> Decision:
    """Run the agent again over `batch`, with the operations that it chose then. This uses up `batch.state`."""
    steps = batch.steps
    situation = steps.situation
    if batch.observations:
        situation = policy.perceive_again(batch.observations, situation, "tops" if steps.recalled else "all")
    return policy.replay(situation, batch.state, steps.operations, steps.slots, steps.actions, steps.recalled)


def step_log_prob(policy: MemoryPolicy, decision: Decision, actions: Tensor) -> Tensor:
    log_prob = policy.actions.log_prob(decision.distribution, actions)
    return log_prob + head.log_prob(decision.thought) if policy.agent.max_operations else log_prob


def ppo_loss(
    policy: MemoryPolicy, batch: Minibatch, settings: PPOSettings, pace: Pace, steps: int, blame: float = 0.0
) -> tuple[Tensor, dict[str, float]]:
    """Return the loss, and its parts under Stable-Baselines3's names. `settings` are resolved for the run's `steps`."""
    decision = replay(policy, batch)
    log_ratio = step_log_prob(policy, decision, batch.steps.actions) - batch.steps.log_prob
    log_ratio = log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
    value = decision.value
    if settings.clip_range_vf is not None:
        value = value.clamp(batch.steps.value - settings.clip_range_vf, batch.steps.value + settings.clip_range_vf)
    # The critic's error on the step itself, and after it, where 1 is that of a task far from solved.
    errors = torch.stack([batch.returns - batch.steps.value - batch.later_errors, batch.later_errors])
    surprise, later_surprise = (errors.abs() / pace.largest_unit).clamp(max=OUTLIER)
    # A step that pays nothing now, before an outcome that is not yet understood, may be a chance to find something out.
    # What that costs would kill the choice off before what it reveals has been learned, so it keeps a floor.
    may_inform = later_surprise.clamp(max=1) * (batch.steps.reward == 0)
    shortfall = policy.actions.shortfall(decision.distribution, pace.stake * probability_floor(steps))
    parts = {  # each with its weight
        "policy_gradient_loss": (-torch.minimum(ratio * batch.advantages, clipped * batch.advantages), 1),
        "value_loss": (((value - batch.returns) / policy.critic.deviation).square(), settings.vf_coef),
        "entropy_loss": (-policy.actions.entropy(decision.distribution), pace.stake * (settings.ent_coef or 0)),
        "barrier_loss": (policy.actions.barrier(decision.distribution), pace.stake * BARRIER),
        "floor_loss": (may_inform * shortfall, FLOOR_WEIGHT),
        "agent_penalty": (decision.thought.penalty, 1),
        "approx_kl": ((ratio - 1 - log_ratio).detach(), 0),
        "clip_fraction": ((ratio != clipped).float(), 0),
    }
    if policy.agent.max_operations:
        # Where a step's outcome still surprises, the head keeps reading. Where only a later one does, it keeps trying
        # to, unless the step takes the `blame` for that too. Elsewhere a read must earn its cost.
        reads = max(len(policy.agent.offered), 1)
        eager = LEAST_CURIOSITY + CURIOSITY * (surprise + blame * later_surprise - TOLERANCE * (reads - 1)).relu()
        pulls = torch.stack([eager, LATER_CURIOSITY * (1 - blame) * (later_surprise - 2 * surprise).relu()])
        parts["head_prior_loss"] = (pulls * head.divergence(decision.thought, reads)).sum(0), 1
        parts["head_cost_loss"] = head.reluctance(decision.thought), settings.operation_cost
    means = torch.stack([values for values, _ in parts.values()]).flatten(1) @ batch.weights.flatten()
    loss = means @ means.new_tensor([weight for _, weight in parts.values()])
    return loss, dict(zip(parts, means.tolist(), strict=True)) | {"loss": loss.item()}
