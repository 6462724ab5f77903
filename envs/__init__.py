"""Gymnasium environments in which memory matters, their scripted players, and the environment factory."""

import gymnasium as gym

_TASKS = {  # each one's entry point, and the mean return at which it counts as solved
    "CuedRecall": ("cued_recall:CuedRecall", 0.96),
    "TMaze": ("tmaze:TMaze", None),
    "Recognition": ("folders:recognition", 0.95),
    "SceneQuestions": ("folders:scene_questions", 0.95),
    "FlashPreview": ("flash_preview:FlashPreview", 0.95),
    "MultiView": ("multi_view:MultiView", 0.95),
    "Chase": ("chase:Chase", 0.95),
    "Captions": ("captions:Captions", 0.98),
    "CuedSearch": ("cued_search:CuedSearch", 0.95),
    "Copy": ("sequence_tasks:Copy", 0.99),
    "RepeatCopy": ("sequence_tasks:RepeatCopy", 0.99),
    "AssociativeRecall": ("sequence_tasks:AssociativeRecall", 0.99),
}
DATA_TASKS = {  # each needs a folder
    "Babi": ("babi:Babi", 0.99),
    "Cog": ("cog:Cog", None),
    "Crowd": ("crowd:Crowd", 0.97),
    "TriangleCopa": ("triangle_copa:TriangleCopa", None),
    "Video": ("video:Video", 0.97),
}
for _name, (_entry_point, _solved_at) in (_TASKS | DATA_TASKS).items():
    gym.register(f"reconmem/{_name}-v0", f"reconmem.envs.tasks.{_entry_point}", reward_threshold=_solved_at)
