"""Settings from keyword arguments: our own, and RecurrentPPO's."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any

from reconmem.agents.settings.network import AUTO, AgentSettings
from reconmem.agents.settings.removed import unknown_setting
from reconmem.agents.settings.training import PPOSettings
from reconmem.errors import InputError
from reconmem.memory.encoders.pretrained import design

LSTM_POLICY_KEYWORDS = {"net_arch", "activation_fn", "ortho_init", "shared_lstm", "enable_critic_lstm"}
LSTM_POLICY_SYNONYMS = {"lstm_hidden_size": "width", "n_lstm_layers": "layers"}


def from_keywords[Settings: (AgentSettings, PPOSettings)](
    settings_class: type[Settings], keywords: Mapping[str, Any]
) -> Settings:
    """Also takes the keywords of sb3-contrib's RecurrentPPO that have no field here."""
    values = dict(keywords)
    if settings_class is AgentSettings:
        values["encoder"] = design(values.get("encoder", AUTO))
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
