"""The experiments of `reconmem study`, one question to a module."""
