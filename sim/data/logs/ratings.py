"""A log's ratings: thumbs, or stars and scores on a scale."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from sim.data.logs.cells import thumb_in, thumb_word
from strategies.feedback import DISLIKED_UP_TO, LIKED_FROM, thumb_of

Scale = tuple[float, float]
"""The worst and the best rating."""
NUMBER = re.compile(r"(-?\d{1,9}(?:[.,]\d+)?(?:e[-+]?\d{1,3})?)(?: stars?)?")
USUAL_SCALES = {(0.0, 1.0): 0, (1.0, 5.0): 4, (1.0, 10.0): 8}
"""The scales that need no naming, each with the rating that a log must reach to be taken for it."""
SCALES_OF_STARS = {(1.0, 5.0): 1, (1.0, 10.0): 8}
STARS = re.compile("stars?(?![a-z])", re.IGNORECASE)
THUMB_COLUMN = re.compile("correct|thumb")
"""The names under which 1 and 0 are thumbs, even if another column has a scale."""


class Rating(NamedTuple):
    """What a rating says of a reply."""

    correct: bool | None = None
    score: float | None = None
    """Where it lies on its scale, from 0 to 1. A thumb has none."""


class Ratings:
    """The reader of one column of ratings. What a number means depends on the others, so it looks ahead.

    Args:
        scale: The scale that the user has named, if any.
        column: Gives all of the column's values.
    """

    def __init__(self, scale: Scale | None, column: Callable[[], Iterable[Any]]) -> None:
        self._given, self._column = scale, column
        self._used: Scale | None = None

    def read(self, value: Any, name: str) -> Rating:
        """Return the meaning of a value in the column `name`, or raise a `ValueError`."""
        number = _number(value)
        if number is None:
            return Rating(thumb_in(value, name))
        are_stars = bool(STARS.search(f"{name} {value}"))
        given = None if THUMB_COLUMN.search(name) and number in (-1, 0, 1) else self._given
        if not (given or are_stars) and self._numbers <= {-1, 0, 1} and number in (-1, 0, 1):
            is_unrated = number == 0 and -1 in self._numbers
            return Rating(None if is_unrated else thumb_in(value, name))
        scales = SCALES_OF_STARS if are_stars else USUAL_SCALES
        self._used = worst, best = self._given or self._usual_scale(name, scales)
        score = (number - worst) / (best - worst)
        if 0 <= score <= 1:
            return Rating(thumb_of(score), score)
        if number == 0:  # Many forms store that for no rating.
            return Rating()
        raise ValueError(f"'{name}' is {number:g}, which is not on the scale from {worst:g} to {best:g}")

    def notes(self) -> Iterator[str]:
        """Yield a sentence on how a scale was read, unless the user has named it."""
        if self._used and not self._given:
            worst, best = self._used
            liked, disliked = (worst + share * (best - worst) for share in (LIKED_FROM, DISLIKED_UP_TO))
            yield (
                f"The ratings are taken to run from {worst:g} (worst) to {best:g}. From {liked:g} they count "
                f"as thumbs-up, and up to {disliked:g} as thumbs-down. data.rating_scale names another scale."
            )

    @cached_property
    def _numbers(self) -> set[float]:
        """The distinct numbers in the column, up to its first −1, which shows that they are thumbs."""
        numbers = set()
        for number in map(_number, self._column()):
            if number is not None:
                numbers.add(number)
            if number == -1:
                break
        return numbers

    def _usual_scale(self, name: str, scales: dict[Scale, int]) -> Scale:
        lowest, highest = min(self._numbers), max(self._numbers)
        for (worst, best), reached in scales.items():
            if worst <= lowest and reached <= highest <= best:
                return worst, best
        raise ValueError(
            f"the numbers in '{name}' are no thumbs, and their scale is unclear. Name its worst and its best "
            "rating, as in data.rating_scale=[0,10]. If they are no ratings, set data.columns.rating=none"
        )


def _number(value: Any) -> float | None:
    found = NUMBER.fullmatch(thumb_word(value))
    return float(found[1].replace(",", ".")) if found else None
