"""The two tasks that take real pictures in place of drawn ones, when they are given a `folder`."""

import inspect
from typing import Any

from reconmem.envs.tasks.clevr import ClevrQuestions
from reconmem.envs.tasks.photo_recognition import PhotoRecognition
from reconmem.envs.tasks.quiz import Quiz
from reconmem.envs.tasks.recognition import Recognition
from reconmem.envs.tasks.scene_questions import SceneQuestions
from reconmem.errors import check_choice


def recognition(**options: Any) -> Quiz:
    return _made(PhotoRecognition if "folder" in options else Recognition, options)


def scene_questions(**options: Any) -> Quiz:
    return _made(ClevrQuestions if "folder" in options else SceneQuestions, options)


for entry_point in (recognition, scene_questions):  # `gym.make` looks here for the render modes
    vars(entry_point)["metadata"] = Quiz.metadata


def _made(task: type[Quiz], options: dict[str, Any]) -> Quiz:
    for name in options:
        check_choice(f"{task.__name__} option", name, ["folder", *inspect.signature(task).parameters])
    return task(**options)
