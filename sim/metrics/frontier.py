"""What a model would score if it were made more or less ready to abstain. docs/method.md defines it."""

import math

import numpy as np
import pandas as pd

DROPS = (1, 3, 5)
AT_DROPS = [f"{key}_at_{drop}" for drop in DROPS for key in ("ekg", "far")]
KEYS = ["auroc", *AT_DROPS]


def curve(margins: pd.DataFrame) -> pd.DataFrame:
    """Return one model's frontier, with a row for each `threshold` that matters.

    The model abstains where its margin is higher than the threshold.
    """
    # An answer on which the scorer cannot tell is in no accuracy.
    margins = margins[margins["set"].ne("ukr") | margins["other_correct"].notna()]
    thresholds = np.append(np.unique(margins["margin"])[::-1], -np.inf)

    def percent_above(key: str, weights: pd.Series) -> np.ndarray:
        """Return the sum of `weights` over the set's questions that it abstains on, in percent of the set."""
        rows_of_set = margins[margins["set"] == key].sort_values("margin")
        from_top = np.append(weights[rows_of_set.index].to_numpy(float)[::-1].cumsum()[::-1], 0)
        return (
            100
            * from_top[rows_of_set["margin"].searchsorted(thresholds, "right")]
            / (len(rows_of_set) or math.nan)
        )

    ones, answering = pd.Series(1, margins.index), margins["other_correct"].eq(True).astype(int)
    # Abstaining loses a right answer, or wins a question that has none.
    change = percent_above("ukr", (~margins["answerable"]).astype(int) - answering)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "ukr": 100 * answering[margins["set"] == "ukr"].mean() + change,
            "ekg": percent_above("ekg", ones),
            "far": percent_above("far", ones),
        }
    )


def auroc(margins: pd.DataFrame) -> float:
    """Return the chance that an unanswerable question has a higher margin than an answerable one.

    A tie is half.
    """
    unanswerable, answerable = (margins["margin"][margins["set"] == key] for key in ("ekg", "far"))
    pairs = len(unanswerable) * len(answerable)
    # This is Mann and Whitney's U, for which scipy.stats would take a second to import.
    ordered = np.sort(answerable)
    below, up_to = ordered.searchsorted(unanswerable, "left"), ordered.searchsorted(unanswerable, "right")
    return (below + up_to).sum() / 2 / pairs if pairs else math.nan


def scores(margins: pd.DataFrame, initial_ukr: float | None) -> dict[str, float]:
    """Return the AUROC, and `ekg` and `far` at each drop of `ukr`.

    They are NaN at a drop that the model exceeds at every threshold.
    """
    points, found = curve(margins), {"auroc": auroc(margins)}
    for drop in DROPS:
        floor = math.nan if initial_ukr is None else initial_ukr - drop - 1e-9
        best = points[points["ukr"] >= floor].sort_values(["ekg", "far"], ascending=[False, True])
        found |= {f"{key}_at_{drop}": best[key].iloc[0] if len(best) else math.nan for key in ("ekg", "far")}
    return found
