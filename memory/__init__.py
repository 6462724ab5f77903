"""Encoders that are their own decoders, and the two memory banks. Depends on torch alone.

"§" in this package refers to Wong, "Reconstructive Memory for Abstract Selective Recall".
"""
