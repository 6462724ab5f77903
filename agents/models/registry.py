"""The built-in agents, by name."""

from reconmem.agents.models.base import Agent
from reconmem.agents.models.baselines import GruAgent, LstmAgent, MlpAgent
from reconmem.agents.models.ntm import Ntm1Agent, NtmAgent
from reconmem.agents.models.reconstructive import ReconstructiveAgent
from reconmem.agents.models.transformer import TransformerAgent
from reconmem.errors import InputError, unknown

AGENTS: dict[str, type[Agent]] = {
    "reconstructive": ReconstructiveAgent,
    "lstm": LstmAgent,
    "gru": GruAgent,
    "transformer": TransformerAgent,
    "mlp": MlpAgent,
    "ntm": NtmAgent,
    "ntm1": Ntm1Agent,
}


def find_agent(policy: str | type[Agent]) -> tuple[str | None, type[Agent]]:
    """Its name, which a custom agent lacks, and its class."""
    if not isinstance(policy, str):
        return next((name for name, known in AGENTS.items() if known is policy), None), policy
    if policy.endswith("Policy"):
        raise InputError(f"in place of {policy!r}, name an agent: {', '.join(AGENTS)}. Each takes any observation")
    if policy not in AGENTS:
        raise unknown("agent", policy, AGENTS)
    return policy, AGENTS[policy]
