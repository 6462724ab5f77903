"""Which of a policy's weights Muon updates, and how fast each part learns."""

from torch import Tensor, nn

from reconmem.muon import MUON_GAIN, MuonAdam, Rule

BESIDE_MUON_GAIN = 2.5  # of a policy's other parameters, which would lag behind its matrices
ENCODER_GAIN = 0.5  # its features are stored in the banks, so they must drift slowly


def is_hidden_matrix(name: str, parameter: Tensor, narrowest: int) -> bool:
    """Output layers are named `last`."""
    return "weight" in name and "last" not in name and parameter.dim() == 2 and min(parameter.shape) >= narrowest


def policy_optimizer(policy: nn.Module, muon: bool) -> MuonAdam:
    def rule(name: str, parameter: Tensor) -> Rule:
        if name.startswith("agent.encoder."):
            return Rule(False, ENCODER_GAIN)
        if muon and is_hidden_matrix(name, parameter, narrowest=5):
            return Rule(True, MUON_GAIN)
        return Rule(False, BESIDE_MUON_GAIN if muon else 1)

    return MuonAdam((name, each, rule(name, each)) for name, each in policy.named_parameters() if each.requires_grad)
