"""The package's own environments."""
