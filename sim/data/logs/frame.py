"""A log as a DataFrame, built a block at a time so that it takes little more memory than its text."""

from itertools import islice

import pandas as pd

from sim.core.samples import NUMBER_PREFIX, Sample
from sim.data.logs.reader import Log
from sim.data.logs.times import time_order

BLOCK = 2048
TYPES = {
    "id": "str",
    "time": float,
    "input": "str",
    "answers": object,
    "rejected": object,
    "context": "str",
    "feedback_time": float,
    "score": float,
    "comment": "str",
}
OPTIONAL = ("context", "feedback_time", "score", "comment")
"""The columns that are left out if no row has a value."""


def as_frame(log: Log) -> pd.DataFrame:
    """Return a row for each query, in the order of their times."""
    records = (_record(entry.sample) for _, entry in log.entries())
    blocks: dict[str, list[pd.Series]] = {name: [] for name in TYPES}
    while block := list(islice(records, BLOCK)):
        for name, cells in zip(TYPES, zip(*block, strict=True), strict=True):
            blocks[name].append(pd.Series(cells, dtype=TYPES[name]))
    order = time_order(pd.concat(blocks["time"]))
    is_sorted = (order[1:] > order[:-1]).all()
    columns = {}
    for name in TYPES:  # One at a time, since joining and sorting copy it.
        column = pd.concat(blocks.pop(name), ignore_index=True)
        if name in OPTIONAL and column.isna().all():
            continue
        if name == "id" and column.hasnans:
            prefix = NUMBER_PREFIX if column.notna().any() else ""
            column = column.fillna(prefix + pd.Series(column.index + 1, dtype="str"))
        elif name == "context":
            column = column.fillna("")
        elif name.endswith("time"):
            column = (column * 1e6).round().astype("datetime64[us]").dt.tz_localize("UTC")
        columns[name] = column if is_sorted else column.take(order).reset_index(drop=True)
    return pd.DataFrame(columns, copy=False)


def _record(sample: Sample) -> tuple[object, ...]:
    answers = list(sample.answers) if sample.judged else None
    return (
        sample.id or None,
        sample.time,
        sample.question,
        answers,
        sample.rejected,
        sample.context or None,
        sample.feedback_time,
        sample.score,
        sample.comment,
    )
