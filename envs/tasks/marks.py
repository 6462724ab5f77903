"""Marking an episode's questions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any


class Marksheet:
    def __init__(self) -> None:
        self.all_right = True
        self.by_kind: dict[str, list[bool]] = defaultdict(list)

    def mark(self, right: bool, kinds: Iterable[str]) -> None:
        self.all_right &= right
        for kind in kinds:
            self.by_kind[kind].append(right)

    def report(self) -> dict[str, Any]:
        """For the last step's `info`: whether all were right, and the accuracy on each kind of question."""
        scores = {kind: sum(marks) / len(marks) for kind, marks in self.by_kind.items()}
        return {"is_success": self.all_right, "scores": scores}
