"""Finding the part of a refused update's feedback with which it passes."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import accumulate

from strategies import Example

MOST_TRIALS = 8
"""The most parts that are tried for one update. Each costs as much as an update of its size."""


def passing_part(
    losses: Mapping[Example, float], retried: Container[Example], passes: Callable[[Sequence[Example]], bool]
) -> list[Example]:
    """Return the last set of rows that passed, of those that bisection tries. It is empty if none did.

    Mistaken feedback is mostly that which the model finds least likely. So the rows are split where their
    losses part, and the likelier ones are tried first. A part that passes stays in all later trials.

    Args:
        losses: Each row's loss under the live version. Together, the rows are known not to pass.
        retried: The rows that an earlier update has left out.
        passes: Trains on some rows, and tells whether the result may be released.
    """
    kept: list[Example] = []
    trials = 0

    def keep(part: Sequence[Example]) -> bool:
        nonlocal trials
        trials += 1
        if trials > MOST_TRIALS or not passes([*kept, *part]):
            return False
        kept.extend(part)
        return True

    def search(suspects: Sequence[Example]) -> None:
        was_searched = 2 * sum(row in retried for row in suspects) > len(suspects)
        if len(suspects) < 2 or trials >= MOST_TRIALS or (kept and was_searched):
            return
        place = split_point([losses[row] for row in suspects])
        likely, unlikely = suspects[:place], suspects[place:]
        if keep(likely):
            search(unlikely)
        elif not kept:
            search(likely)
            if not keep(unlikely):
                search(unlikely)
        elif keep(unlikely):
            search(likely)
        # Otherwise both parts do harm, and they wait for an update whose model tells them apart better.

    search(sorted(losses, key=losses.__getitem__))
    return kept


def split_point(values: Sequence[float]) -> int:
    """Return where to cut two or more rising values, for the least variance within the parts (Otsu's method).

    Of cuts that are equally good, it takes the one nearest to the middle.
    """
    count, sums = len(values), list(accumulate(values))

    def quality(place: int) -> tuple[float, int]:
        gap = (sums[-1] - sums[place - 1]) / (count - place) - sums[place - 1] / place
        return round(place * (count - place) * gap**2, 9), -abs(2 * place - count)

    return max(range(1, count), key=quality)
