"""A reconstructive memory for photographs."""
