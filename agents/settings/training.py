"""The settings of training."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from reconmem.errors import check_flag, check_range

ROLLOUT_STEPS, GRADIENT_WINDOW = 1024, 16
AGENT_DEFAULTS = {"gru": {"gradient_window": 128, "n_envs": 64}}  # it remembers only as far back as its gradient flows
MAX_ENVS = 10_000
Schedule = Callable[[float], float]


@dataclass(frozen=True)
class PPOSettings:
    """The training. In Python, these are keyword arguments of `MemoryPPO`."""

    n_envs: int | None = None
    """Copies of the environment to run, when it is given by id. By default 64 to 256, by the observation's size."""
    n_steps: int | None = None
    """Steps of each environment in a rollout. By default a gradient window, or more if the run stalls."""
    gradient_window: int | None = None
    """Steps that gradients flow back through the controller: 16, or 128 for gru. Reads reach memories of any age."""
    batch_size: int | None = None
    """Environment steps in a minibatch, rounded to whole gradient windows. By default 256, growing to 1,024."""
    n_epochs: int = 1
    """Passes over each rollout."""
    learning_rate: float = 2e-3
    """The step size at first. It falls as the run goes on, and as the task is solved."""
    muon: bool = True
    """Update weight matrices by Muon, in place of Adam."""
    anneal: bool = False
    """Also lower the learning rate to a tenth over the second half of the run."""
    gamma: float = 0.99
    """Discount for each environment step, never for a tick."""
    gae_lambda: float | None = None
    """Trades bias for variance in the advantages. By default 0.7, and then it follows when rewards come."""
    clip_range: float = 0.2
    """PPO's limit on the probability ratio of a step: its operations and its action together."""
    clip_range_vf: float | None = None
    """The same for the critic's prediction, in units of reward."""
    normalize_advantage: bool = True
    """Standardise each rollout's advantages."""
    ent_coef: float | None = None
    """Weight of the action's entropy. By default it falls from 0.08 to 0.02, and is 0 for continuous actions."""
    vf_coef: float = 0.1
    """Weight of the critic's loss."""
    max_grad_norm: float = 1.0
    """Limit on the gradient's norm."""
    target_kl: float | None = None
    """Leave a rollout early once the policy has moved 1.5 times this far."""
    bootstrap_truncation: bool = True
    """Treat a truncated episode as cut short. Turn off if the environment reports its true end as truncation."""
    operation_cost: float = 0.01
    """Charge for a look or read, in deviations of the advantages. No reported return includes it."""
    pretrain_steps: int = 8192
    """Steps of random play gathered to pre-train the encoder. It goes on until half of the copies end an episode."""
    pretrain_updates: int | None = None
    """Gradient steps of encoder pre-training. By default 400, or 100 if the encoder goes on learning."""
    trains_encoder: bool | None = None
    """Go on training the encoder, by reward and reconstruction. By default, for large pictures with no labels."""
    encoder_updates: int = 0
    """Further steps of reconstruction on each rollout. Old traces are recalled through its new filters."""

    def __post_init__(self) -> None:
        if self.n_envs is not None:
            check_range("n_envs", self.n_envs, 1, MAX_ENVS, whole=True)
        for name in ("n_epochs", "pretrain_steps"):
            check_range(name, getattr(self, name), 1, whole=True)
        check_range("encoder_updates", self.encoder_updates, 0, whole=True)
        if self.pretrain_updates is not None:
            check_range("pretrain_updates", self.pretrain_updates, 0, whole=True)
        if self.trains_encoder is not None:
            check_flag("trains_encoder", self.trains_encoder)
        for name in ("learning_rate", "gamma"):
            check_range(name, getattr(self, name), 0, 1)
        if self.gae_lambda is not None:
            check_range("gae_lambda", self.gae_lambda, 0, 1)
        for name in ("clip_range", "vf_coef", "operation_cost"):
            check_range(name, getattr(self, name), 0, 1000)
        check_range("max_grad_norm", self.max_grad_norm, 0)
        for name in ("muon", "anneal", "normalize_advantage", "bootstrap_truncation"):
            check_flag(name, getattr(self, name))
        for name in ("n_steps", "gradient_window", "batch_size"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 1, whole=True)
        for name in ("ent_coef", "target_kl", "clip_range_vf"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 0, 1000)

    @property
    def window(self) -> int:
        return self.gradient_window or GRADIENT_WINDOW

    def for_agent(self, agent: str | None) -> PPOSettings:
        """With that agent's own defaults for what is unset."""
        own: dict[str, Any] = AGENT_DEFAULTS.get(agent or "", {})
        return replace(self, **{name: value for name, value in own.items() if getattr(self, name) is None})

    def rollout_length(self, n_envs: int) -> int:
        """In whole gradient windows."""
        return self.n_steps or self.window * math.ceil(ROLLOUT_STEPS / n_envs / self.window)
