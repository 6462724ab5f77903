"""The two memory banks: how they are written, addressed and read."""
