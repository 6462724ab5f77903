"""The agents, and the interface that they share."""
