"""Encoders that return their whole trace and are their own decoders, and the keys that pick from a trace."""
