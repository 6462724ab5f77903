"""Settings from keyword arguments: our own, RecurrentPPO's, and those that no longer exist."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from reconmem.agents.settings.network import LEARNED, AgentSettings
from reconmem.agents.settings.training import PPOSettings
from reconmem.errors import InputError, unknown
from reconmem.memory.encoders.pretrained import design

LSTM_POLICY_KEYWORDS = {"net_arch", "activation_fn", "ortho_init", "shared_lstm", "enable_critic_lstm"}
LSTM_POLICY_SYNONYMS = {"lstm_hidden_size": "width", "n_lstm_layers": "layers"}
REMOVED = {  # each with its upgrade step
    "routine": "the head is free from the first step. To keep it from an operation, name that in `without`",
    **dict.fromkeys(("skip_rate", "release_usefulness", "max_warmup_steps"), "there is no warm-up, so leave it out"),
    "head_ent_coef": "the head explores wherever outcomes still surprise. For more reads, lower `operation_cost`",
    "barrier_coef": "exploration follows what is left to learn. For more of it, raise `ent_coef`",
    "recency": "a working read has heads for both near and far, so leave it out",
    **dict.fromkeys(("follows_reads", "tallies"), "every working read can do that, so leave it out"),
}
Settings = TypeVar("Settings", AgentSettings, PPOSettings)


def unknown_setting(name: str, known: Iterable[str], kind: str = "setting") -> InputError:
    """`name` may be spelled as an option."""
    step = REMOVED.get(name.removeprefix("--no-").removeprefix("--").replace("-", "_"))
    return InputError(f"{name} is no longer a setting: {step}") if step else unknown(kind, name, known)


def from_keywords(settings_class: type[Settings], keywords: Mapping[str, Any]) -> Settings:
    """Also takes the keywords of sb3-contrib's RecurrentPPO that have no field here."""
    values = dict(keywords)
    if settings_class is AgentSettings:
        values["encoder"] = design(values.get("encoder", LEARNED))
        if isinstance(values.get("weights"), os.PathLike):
            values["weights"] = os.fspath(values["weights"])
        values = {LSTM_POLICY_SYNONYMS.get(name, name): value for name, value in values.items()}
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
            raise unknown_setting(name, known)
    return settings_class(**values)
