"""Gymnasium environments in which memory matters, their scripted players, and the environment factory."""

import gymnasium as gym

gym.register("reconmem/CuedRecall-v0", entry_point="reconmem.envs.tasks.cued_recall:CuedRecall")
gym.register("reconmem/TMaze-v0", entry_point="reconmem.envs.tasks.tmaze:TMaze")
gym.register("reconmem/Recognition-v0", entry_point="reconmem.envs.tasks.folders:recognition")
gym.register("reconmem/SceneQuestions-v0", entry_point="reconmem.envs.tasks.folders:scene_questions")
gym.register("reconmem/FlashPreview-v0", entry_point="reconmem.envs.tasks.flash_preview:FlashPreview")
gym.register("reconmem/MultiView-v0", entry_point="reconmem.envs.tasks.multi_view:MultiView")
gym.register("reconmem/Chase-v0", entry_point="reconmem.envs.tasks.chase:Chase")
gym.register("reconmem/CuedSearch-v0", entry_point="reconmem.envs.tasks.cued_search:CuedSearch")
gym.register("reconmem/Copy-v0", entry_point="reconmem.envs.tasks.sequence_tasks:Copy", reward_threshold=0.99)
gym.register(
    "reconmem/RepeatCopy-v0", entry_point="reconmem.envs.tasks.sequence_tasks:RepeatCopy", reward_threshold=0.99
)
gym.register(
    "reconmem/AssociativeRecall-v0",
    entry_point="reconmem.envs.tasks.sequence_tasks:AssociativeRecall",
    reward_threshold=0.99,
)
