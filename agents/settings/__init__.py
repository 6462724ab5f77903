"""Every setting of an agent and of its training. The two classes are also the command line and its help."""

from reconmem.agents.settings.network import AgentSettings
from reconmem.agents.settings.training import PPOSettings

__all__ = ["AgentSettings", "PPOSettings"]
