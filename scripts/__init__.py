"""The commands. Each runs as `reconmem <command>`, and as a file."""
