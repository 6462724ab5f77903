"""The bAbI tasks (Weston et al. 2015), read a sentence at a time."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from gymnasium import spaces

from reconmem.envs.tasks.base import SPLITS, check_count, data_folder
from reconmem.envs.tasks.exam import Exam, Prompt
from reconmem.errors import InputError, check_choice

TASKS = 20
LINE = re.compile(r"(\d+) +([^\t?]*?)([.?]?) *(?:\t+([^\t]+)(?:\t.*)?)?")  # a question ends with its supporting facts


class Line(NamedTuple):
    text: str
    answer: str | None


class Babi(Exam):
    """Read a story, and answer its questions.

    Episode: one story of `task`, from a folder such as the official en-10k. A step shows a sentence or a question, in
    lower case. The numbers of the lines, and of the supporting facts, are dropped.

    Action: one of the task's answers, in alphabetical order. A list such as "milk,apple" is one answer, in any order.
    """

    def __init__(self, folder: str, task: int = 1, split: str = "train") -> None:
        check_count("task", task, 1, TASKS)
        check_choice("split", split, SPLITS)
        splits, answers, texts = read_task(data_folder(folder), task)
        self.stories = splits[split]
        super().__init__(texts, answers)

    def _compose(self) -> list[Prompt]:
        story = self.stories[self.np_random.integers(len(self.stories))]
        return [Prompt(text, () if answer is None else (self.action_names.index(answer),)) for text, answer in story]

    def _blank(self) -> str:
        return "."


@functools.lru_cache(4)  # among the copies of an environment
def read_task(folder: Path, task: int) -> tuple[dict[str, list[list[Line]]], list[str], spaces.Text]:
    """Each split's stories, and the answers and the space of sentences that the splits share."""
    splits = {split: _read_stories(folder, f"qa{task}_*{split}.txt") for split in SPLITS}
    lines = {line for stories in splits.values() for story in stories for line in story}
    letters = "".join(sorted({letter for line in lines for letter in line.text} | {"."}))
    texts = spaces.Text(max(len(line.text) for line in lines), charset=letters)
    return splits, sorted({line.answer for line in lines if line.answer is not None}), texts


def _read_stories(folder: Path, pattern: str) -> list[list[Line]]:
    files = sorted(folder.glob(pattern))
    if len(files) != 1:
        raise InputError(f"{folder} must have one file named like {pattern}, and has {len(files)}")
    try:
        lines = files[0].read_text("utf-8-sig").lower().splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {files[0]}: {error}") from error
    stories: list[list[Line]] = []
    for row, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = LINE.fullmatch(line.strip())
        if not match or (match[3] == "?") != bool(match[4]) or not (stories or match[1] == "1"):
            raise InputError(
                f"line {row} of {files[0]} is neither a numbered sentence nor a question, a tab and its answer"
            )
        number, words, mark, answer = match.groups()
        if number == "1":
            stories.append([])
        if answer and "carrying" in words:  # a set, unlike a route
            answer = ",".join(sorted(answer.strip().split(",")))
        stories[-1].append(Line(" ".join([*words.split(), *mark]), answer and answer.strip()))
    stories = [story for story in stories if any(line.answer for line in story)]
    if not stories:
        raise InputError(f"{files[0]} has no question")
    return stories
