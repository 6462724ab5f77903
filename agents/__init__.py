"""The agents, and `MemoryPPO`, which trains them all.

"§" in this package refers to Wong, "Reconstructive Memory for Abstract Selective Recall".
"""
