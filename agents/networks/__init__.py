"""The parts between an environment's spaces and an agent."""
