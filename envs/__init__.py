"""Gymnasium environments in which memory matters, their scripted players, and the environment factory."""

import gymnasium as gym

gym.register("reconmem/CuedRecall-v0", entry_point="reconmem.envs.cued_recall:CuedRecall")
gym.register("reconmem/TMaze-v0", entry_point="reconmem.envs.tmaze:TMaze")
