"""Fill in the settings that were left to adapt."""

import dataclasses
from typing import Any

from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.agents.settings.network import AUTO
from reconmem.agents.training.pace import entropy_weight, minibatch_size
from reconmem.memory.encoders.encoder import Encoder
from reconmem.memory.encoders.strided import StridedBranch

PRETRAIN_UPDATES, SHORT_START = 400, 100


def resolved(
    settings: PPOSettings, policy: MemoryPolicy, steps: int, rollout_size: int, has_labels: bool
) -> PPOSettings:
    """For a run that has made `steps`. Only `gae_lambda` stays open, since it follows each rollout."""
    trains_encoder = settings.trains_encoder
    if trains_encoder is None:
        trains_encoder = _keeps_learning(policy.agent.encoder, has_labels)
    usual = {
        "ent_coef": entropy_weight(steps) * policy.actions.pays_for_entropy,
        "batch_size": minibatch_size(steps, rollout_size),
        "trains_encoder": trains_encoder,
        "pretrain_updates": SHORT_START if trains_encoder else PRETRAIN_UPDATES,
    }
    unset: dict = {name: value for name, value in usual.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)


def for_photographs(network: AgentSettings) -> dict[str, Any]:
    """What an encoder that is left open becomes. Decoding through it costs twenty steps, so that must be asked for."""
    if network.encoder != AUTO:
        return {}
    decoding = () if network.varies_traces else ("look", "reconstructive")
    return {
        "encoder": "resnet18",
        "encoder_depth": network.encoder_depth or 4,
        "trace_cache": network.trace_cache or 2048,
        "sees_layout": False,
        "without": tuple(dict.fromkeys((*network.without, *decoding))),
    }


def _keeps_learning(encoder: Encoder, has_labels: bool) -> bool:
    """An extractor, or the encoder of a large picture. Other layers cost too much to run again for what they gain."""
    if encoder.is_raw:
        return bool(encoder.trainable)
    return not has_labels and any(isinstance(branch, StridedBranch) for branch in encoder.branches)
