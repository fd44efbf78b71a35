"""The rows of a classifier's head, and the labels that they stand for."""

from collections.abc import Callable, Iterable, Sequence

NO_ROW = -1
"""The target of a label that has no row in the head yet."""


class Labels:
    """The labels of a head's first rows, however they are spelt. The abstention may be one of them.

    Args:
        names: The labels, in the order of their rows.
        abstention: The label of a text that has no right answer.
        key: A function that is equal for all spellings of one label.
    """

    def __init__(self, names: Sequence[str], abstention: str, key: Callable[[str], str]) -> None:
        self.names = names
        self._abstention = abstention
        self._key = key
        self._rows = {key(name): row for row, name in enumerate(names)}

    def row(self, answers: Sequence[str]) -> int:
        """Return the row of the first right answer or, with none, of the abstention."""
        return self._rows.get(self._key(self._label(answers)), NO_ROW)

    def extended(self, right_answers: Iterable[Sequence[str]]) -> list[str]:
        """Return the names, and after them those that these samples' right answers add."""
        new = sorted({self._label(answers) for answers in right_answers if self.row(answers) == NO_ROW})
        return [*self.names, *{self._key(label): label for label in new}.values()]

    def _label(self, answers: Sequence[str]) -> str:
        return answers[0].strip() if answers else self._abstention
