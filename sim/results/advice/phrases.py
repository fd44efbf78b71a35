"""How gaps and counts read, in a sentence and in a table's cell."""

from sim.core.wording import counted, figure
from sim.results.advice.display import TOO_WIDE, WIDEST_MARGIN, Cell
from sim.results.evidence.gaps import Gap
from sim.results.run import Run


def in_points(gap: Gap) -> str:
    """Return a gap with its interval, as in `+4.0 ± 1.5 points` or `+80.0 points (+20.0 to +100.0)`."""
    points = figure(gap.points, signed=True)
    if gap.unknown and says_nothing(gap):
        return "an unknown number of points"
    if gap.unknown:
        return f"between {figure(gap.low, signed=True)} and {figure(gap.high, signed=True)} points"
    if not gap.has_interval:
        return f"{points} points"
    if _is_symmetric(gap):
        return f"{points} ± {figure(gap.margin)} points"
    return f"{points} points ({'too few to be sure' if says_nothing(gap) else _ends(gap)})"


def as_cell(gap: Gap) -> Cell:
    """Return a gap with its interval, for a table."""
    points = figure(gap.points, signed=True)
    if gap.unknown:
        return Cell(figure(None), TOO_WIDE) if says_nothing(gap) else Cell(_ends(gap))
    if not gap.has_interval or _is_symmetric(gap):
        return Cell(points, figure(gap.margin, ""))
    return Cell(points, TOO_WIDE) if says_nothing(gap) else Cell(f"{points} ({_ends(gap)})")


def says_nothing(gap: Gap) -> bool:
    """Tell whether the interval runs from a loss to a gain, and is as wide as the scale of a percentage."""
    return gap.low < 0 < gap.high and round(gap.high - gap.low) >= 2 * WIDEST_MARGIN


def break_even(fixed: float, broken: float, model: str = "the model") -> str:
    """Return when it pays to fix a percentage of a model's wrong answers, and break one of the right."""
    even = round(100 * fixed / (fixed + broken))
    if not 0 < even < 100:
        return f"At those rates, it is a {'gain' if even else 'loss'} on almost any traffic."
    return f"At those rates, it is a gain if {model} is now right on under {even}% of all traffic."


def queries(count: int, kind: str) -> str:
    """Return a count of queries, as in `1,200 later queries`."""
    return counted(count, f"{kind} query", f"{kind} queries")


def has_starter_model(run: Run) -> bool:
    """Tell whether a run's first version was trained for it, on the first rows of its log."""
    return bool(run.facts.cached_base_model and run.config["stream"].get("first_part"))


def first_version(run: Run) -> str:
    """Return what to call the version that a run on a log began with."""
    return "the starter model" if has_starter_model(run) else "the model as it is"


def _is_symmetric(gap: Gap) -> bool:
    """Tell whether the gap can be written with ±, which must not reach past what is possible."""
    return not gap.bounds and gap.margin < WIDEST_MARGIN and abs(gap.points) + gap.margin <= gap.limit


def _ends(gap: Gap) -> str:
    return f"{figure(gap.low, signed=True)} to {figure(gap.high, signed=True)}"
