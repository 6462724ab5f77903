"""Every setting of an agent and of its training. These classes are also the command line and its help."""

import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

from reconmem.errors import InputError, check_choice, check_flag, check_range, unknown
from reconmem.memory.banks.consolidation import Consolidation
from reconmem.memory.banks.reconstructive import Mechanisms
from reconmem.memory.encoders.networks import NETWORKS
from reconmem.memory.encoders.pretrained import design
from reconmem.memory.ntm.machine import Addressing, Controller

LEARNED = "learned"
ROLLOUT_STEPS = 1024
MAX_ENVS = 10_000
MAX_SIZE = 10**9  # far past any machine's memory, and safe from integer overflow
LSTM_POLICY_KEYWORDS = {"net_arch", "activation_fn", "ortho_init", "n_lstm_layers", "shared_lstm", "enable_critic_lstm"}

Read = Literal["look", "working", "reconstructive"]
Channels = Literal["auto", "first", "last"]
Schedule = Callable[[float], float]
Settings = TypeVar("Settings", "AgentSettings", "PPOSettings")


@dataclass(frozen=True)
class AgentSettings:
    """The network. In Python, these are `policy_kwargs`."""

    width: int = 64
    """Units in each of the controller's two layers."""
    working_capacity: int = 64
    """Embeddings that working memory holds."""
    reconstructive_capacity: int = 16
    """Traces that the reconstructive bank holds."""
    recalled: int = 2
    """Traces that one reconstructive read decodes and mixes."""
    resemblance: float = 7.0
    """How strongly an untrained read prefers what resembles the present. Lower it if cues look unlike their answers."""
    recency: float = 1.0
    """How strongly an untrained working read's second head prefers what is recent. Lower it if answers lie far back."""
    max_operations: int = 2
    """Looks and reads allowed in one environment step before the output is forced."""
    sees_layout: bool = True
    """Show the controller where things are in the present picture, not only its embedding."""
    keeps_layout: bool = False
    """Store where things were in working memory, beside the embedding."""
    keeps_motion: bool = False
    """Store how each picture differs from the last in working memory, beside the embedding."""
    follows_reads: bool = False
    """A working read can go on from the last one: to the same memory, the one before it or the one after."""
    tallies: bool = False
    """A working read also returns the number of memories, and its result times that number, so that it can count."""
    without: tuple[Read, ...] = ()
    """Operations that always return zeros, in training and after it."""
    top_channels: int = 32
    """Features at each place of a picture's top layer, and so in its embedding."""
    vector_features: int | None = None
    """Features in the embedding of the parts that are not pictures. By default 64, or 128 for over 64 inputs."""
    channels: Channels = "auto"
    """Which axis of a three-axis Box holds the channels."""
    encoder: str = LEARNED
    """For pictures: learned from the environment, or a frozen resnet18 or vgg16. In Python, also an nn.Sequential."""
    weights: str | None = None
    """A safetensors file for resnet18 or vgg16, in place of the Hugging Face hub's."""
    encoder_depth: int | None = None
    """Use only this many of a frozen encoder's layers."""
    trace_cache: int = 0
    """MiB of a frozen encoder's traces to keep, for an environment whose pictures recur."""
    key: Literal["factorised", "dense", "cached"] = "factorised"
    """The unit key: channel gates times places, an output for each unit, or limited to another memory's pattern."""
    key_layers: tuple[int, ...] = ()
    """Limit the unit key to these layers of the trace, from 0."""
    key_density: float = 1.0
    """Limit the unit key to this share of each layer's units."""
    selection: Literal["content", "activation", "recency", "iterative"] = "content"
    """How a reconstructive read chooses its traces."""
    eviction: Literal["redundant", "fifo", "anchored", "lru", "learned"] = "redundant"
    """Which memory a full bank gives up."""
    persistent: bool = False
    """Keep both banks from one episode to the next."""
    writes_back: bool = False
    """Store each reconstruction in both banks, marked as recalled."""
    imagines: bool = False
    """A reconstructive read also composes a part of each of its traces into one scene."""
    checks_fidelity: bool = False
    """A reconstructive read also says how well its reconstruction matches the trace."""
    consolidate_after: int | None = None
    """Steps after which a trace is consolidated, as the next three settings say."""
    kept_share: float = 0.25
    """Of each layer's units, those that consolidation keeps."""
    bits: int = 4
    """For each unit that consolidation keeps: 2 to 8, or 32."""
    distil: bool = False
    """Consolidation keeps only the first layer, and encodes the others from it again."""
    task_networks: int = 1
    """Task networks that the controller chooses among."""
    feeds_back: bool = False
    """The controller ticks once more on each action that it has taken."""
    ntm_rows: int = 32
    """Rows in the memory of ntm and ntm1."""
    ntm_columns: int = 20
    """Values in each of those rows."""
    ntm_heads: int = 1
    """Read heads of ntm and ntm1, and as many write heads."""
    ntm_controller: Controller = "lstm"
    ntm_addressing: Addressing = "full"
    """By content and then location, or by content alone."""

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 10**6, whole=True)
        check_range("max_operations", self.max_operations, 1, 100, whole=True)
        for name in ("working_capacity", "reconstructive_capacity", "recalled", "ntm_rows", "ntm_columns"):
            check_range(name, getattr(self, name), 1, MAX_SIZE, whole=True)
        check_range("resemblance", self.resemblance, 0.001, 1000)
        check_range("recency", self.recency, 0, 1000)
        check_range("top_channels", self.top_channels, 1, 10**4, whole=True)
        check_range("trace_cache", self.trace_cache, 0, MAX_SIZE, whole=True)
        check_range("key_density", self.key_density, 1e-6, 1)
        for name in ("task_networks", "ntm_heads"):
            check_range(name, getattr(self, name), 1, 1000, whole=True)
        for name in ("vector_features", "encoder_depth", "consolidate_after"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 1, MAX_SIZE, whole=True)
        for field in dataclasses.fields(self):
            if field.type is bool:
                check_flag(field.name, getattr(self, field.name))
            elif get_origin(field.type) is Literal:
                check_choice(f"{field.name} setting", getattr(self, field.name), get_args(field.type))
        if not isinstance(self.key_layers, list | tuple):
            raise InputError(f"key_layers must be a list of layers, such as [0, 1], not {self.key_layers!r}")
        if not (isinstance(self.encoder, str) and self.encoder.startswith("[")):  # a blueprint
            check_choice("encoder", self.encoder, [LEARNED, *NETWORKS])
        if self.weights is not None and not (isinstance(self.weights, str) and self.encoder in NETWORKS):
            raise InputError(f"weights must name a file, and needs the encoder {' or '.join(NETWORKS)}")
        object.__setattr__(self, "key_layers", tuple(self.key_layers))
        object.__setattr__(self, "without", checked_reads("without", self.without))
        self.mechanisms()

    def mechanisms(self) -> Mechanisms:
        consolidation = Consolidation(self.kept_share, self.bits, self.distil)
        switches = self.writes_back, self.imagines, self.checks_fidelity
        return Mechanisms(self.selection, self.eviction, *switches, self.consolidate_after, consolidation)


@dataclass(frozen=True)
class PPOSettings:
    """The training. In Python, these are keyword arguments of `MemoryPPO`."""

    n_envs: int = 64
    """Copies of the environment to run, when it is given by id."""
    n_steps: int | None = None
    """Steps of each environment in a rollout. By default 1,024 in all, and more as episodes prove longer."""
    gradient_window: int = 16
    """Steps that gradients flow back through the controller. Reads reach memories of any age."""
    batch_size: int = 512
    """Environment steps in a minibatch, rounded to whole gradient windows."""
    n_epochs: int = 2
    """Passes over each rollout."""
    learning_rate: float = 1.5e-3
    """Adam's step size."""
    muon: bool = True
    """Update weight matrices by Muon, in place of Adam."""
    anneal: bool = False
    """Lower a constant learning rate to a tenth over the second half of the run. `reconmem train` turns this on."""
    gamma: float | None = None
    """Discount for each environment step, never for a tick. By default, 0.9 to 0.99 as episodes prove longer."""
    gae_lambda: float | None = None
    """Trades bias for variance in the advantages. By default, 0.8 to 0.96 as episodes prove longer."""
    clip_range: float = 0.2
    """PPO's limit on the probability ratio of a step: its operations and its action together."""
    clip_range_vf: float | None = None
    """The same for the critic's prediction, in units of reward."""
    normalize_advantage: bool = True
    """Standardise each rollout's advantages."""
    ent_coef: float | None = None
    """Weight of the action's entropy. By default, 0.05 for discrete actions and 0 for continuous ones."""
    head_ent_coef: float = 0.01
    """Weight of the entropy of the four-way head."""
    barrier_coef: float = 0.003
    """Weight of a penalty on all but extinct actions and operations, which entropy is too weak to revive."""
    vf_coef: float = 0.1
    """Weight of the critic's loss."""
    max_grad_norm: float = 1.0
    """Limit on the gradient's norm."""
    target_kl: float | None = None
    """Leave a rollout early once the policy has moved 1.5 times this far."""
    bootstrap_truncation: bool = True
    """Treat a truncated episode as cut short. Turn off if the environment reports its true end as truncation."""
    operation_cost: float = 0.2
    """Charge for a look or read, as a share of the mean absolute reward of a step. No reported return includes it."""
    routine: tuple[Read, ...] = ("reconstructive", "working")
    """Operations to run on each step of the warm-up. With none, the head is free from the start."""
    skip_rate: float = 0.15
    """How often the warm-up leaves out each of them, so that the network can later do without it."""
    release_usefulness: float = 0.4
    """The warm-up ends when `head/read_usefulness` reaches this."""
    max_warmup_steps: int | None = None
    """End the warm-up after this many steps, even if the reads have not proved useful."""
    pretrain_steps: int = 8192
    """Steps of random play gathered to pre-train the encoder. It goes on until half of the copies end an episode."""
    pretrain_updates: int = 400
    """Gradient steps of encoder pre-training."""
    encoder_updates: int = 0
    """Further gradient steps of a learned encoder on each rollout. Old traces are recalled through its new filters."""

    def __post_init__(self) -> None:
        check_range("n_envs", self.n_envs, 1, MAX_ENVS, whole=True)
        for name in ("gradient_window", "batch_size", "n_epochs", "pretrain_steps"):
            check_range(name, getattr(self, name), 1, whole=True)
        for name in ("pretrain_updates", "encoder_updates"):
            check_range(name, getattr(self, name), 0, whole=True)
        if self.max_warmup_steps is not None:
            check_range("max_warmup_steps", self.max_warmup_steps, 0, whole=True)
        for name in ("learning_rate", "skip_rate"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("clip_range", "head_ent_coef", "vf_coef", "barrier_coef", "operation_cost"):
            check_range(name, getattr(self, name), 0, 1000)
        for name in ("max_grad_norm", "release_usefulness"):
            check_range(name, getattr(self, name), 0)
        for name in ("muon", "anneal", "normalize_advantage", "bootstrap_truncation"):
            check_flag(name, getattr(self, name))
        for name in ("gamma", "gae_lambda"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 0, 1)
        if self.n_steps is not None:
            check_range("n_steps", self.n_steps, 1, whole=True)
        for name in ("ent_coef", "target_kl", "clip_range_vf"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 0, 1000)
        object.__setattr__(self, "routine", checked_reads("routine", self.routine))

    def discount(self, longest_episode: int) -> float:
        """A horizon far beyond a time limit would rest on the critic's guesses about states that are never played."""
        return min(max(1 - 2 / longest_episode, 0.9), 0.99) if self.gamma is None else self.gamma

    def trace_decay(self, longest_episode: int) -> float:
        """With a short trace, a failure that builds up slowly is blamed on the clock and never on an action."""
        return min(max(1 - 20 / longest_episode, 0.8), 0.96) if self.gae_lambda is None else self.gae_lambda

    def rollout_length(self, n_envs: int, longest_episode: int) -> int:
        """In whole gradient windows, and long enough that its end cuts little off an adaptive trace."""
        reach = 2 / (1 - self.trace_decay(longest_episode)) if self.gae_lambda is None else 0
        return self.n_steps or self.gradient_window * math.ceil(
            max(ROLLOUT_STEPS / n_envs, reach) / self.gradient_window
        )


def from_keywords(settings_class: type[Settings], keywords: Mapping[str, Any]) -> Settings:
    """Also takes the keywords of sb3-contrib's RecurrentPPO that have no field here."""
    values = dict(keywords)
    if settings_class is AgentSettings:
        values["encoder"] = design(values.get("encoder", LEARNED))
        if isinstance(values.get("weights"), os.PathLike):
            values["weights"] = os.fspath(values["weights"])
        if "lstm_hidden_size" in values:
            values["width"] = values.pop("lstm_hidden_size")
        for name in sorted(LSTM_POLICY_KEYWORDS & values.keys()):
            del values[name]
            warnings.warn(f"{name} shapes RecurrentPPO's own network, and has no effect here", stacklevel=3)
    else:
        values.pop("sde_sample_freq", None)
        if values.pop("use_sde", False):
            raise InputError("use_sde is not supported: continuous actions explore with independent Gaussian noise")
    known = [field.name for field in dataclasses.fields(settings_class)]
    for name in values:
        if name not in known:
            raise unknown("setting", name, known)
    return settings_class(**values)


def checked_reads(name: str, operations: Any) -> tuple[Read, ...]:
    if not isinstance(operations, list | tuple):
        raise InputError(f"{name} must be a list of operations, such as ['working'], not {operations!r}")
    for operation in operations:
        check_choice("operation", operation, get_args(Read))
    return tuple(operations)
