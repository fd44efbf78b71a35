"""How each of a classifier's labels fared on the test sets."""

from collections.abc import Sequence

import pandas as pd

from sim.data.pools import CALIBRATION

COLUMNS = ["label", "size", "initial", "final", "lost", "mistaken_for"]
READ = ["set", "id", "source", "question", "answers", "agreement", "initial_correct", "correct", "prediction"]


def by_label(held_out: Sequence[pd.DataFrame], abstention: str) -> pd.DataFrame:
    """Return a row for each label, with those that lost most first. Each seed gives one table of `held_out`.

    `lost` is how many fewer of its samples are right in the end. `mistaken_for` maps each wrong prediction to
    the percentage of the label's samples that now get it, the commonest first.
    """
    tables = [_judged(table) for table in held_out if len(table)]
    if not tables:
        return pd.DataFrame(columns=COLUMNS)
    tests, rows = pd.concat(tables, ignore_index=True), []
    for label, samples in tests.groupby(tests["answers"].map(lambda answers: [*answers, abstention][0])):
        before, after = samples["initial_correct"].astype(bool), samples["correct"].astype(bool)
        mistakes = (100 * samples["prediction"][~after].value_counts() / len(samples)).to_dict()
        lost = (before.sum() - after.sum()) / len(tables)
        rows.append(
            (label, len(samples) // len(tables), 100 * before.mean(), 100 * after.mean(), lost, mistakes)
        )
    by_harm = pd.DataFrame(rows, columns=COLUMNS).sort_values(["lost", "final"], ascending=[False, True])
    return by_harm.reset_index(drop=True)


def _judged(held_out: pd.DataFrame) -> pd.DataFrame:
    """Return each test sample once, if a person gave its label."""
    tests = held_out.reindex(columns=READ)
    tests = tests.dropna(subset=["initial_correct", "correct"])
    tests = tests[tests["set"].ne(CALIBRATION) & tests["agreement"].ne(True)]
    return tests.drop_duplicates(["id", "source", "question"])
