"""A run: its configuration, its folder, and what happens around its training."""
