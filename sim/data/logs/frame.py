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
}


def as_frame(log: Log) -> pd.DataFrame:
    """Return a row for each query, in the order of their times."""
    records, blocks = (_record(entry.sample) for _, entry in log.entries()), []
    while block := list(islice(records, BLOCK)):
        blocks.append(pd.DataFrame(block, columns=list(TYPES), dtype=object).astype(TYPES))
    table = pd.concat(blocks, ignore_index=True)
    blocks.clear()
    unnamed = table.index[table["id"] == ""]
    prefix = NUMBER_PREFIX if len(unnamed) < len(table) else ""
    table.loc[unnamed, "id"] = prefix + (unnamed + 1).astype("str")
    order = time_order(table["time"])
    if (table["context"] == "").all():
        del table["context"]
    if table["feedback_time"].isna().all():
        del table["feedback_time"]
    for name in table.columns:  # One at a time, since sorting copies it.
        column = table[name].take(order).reset_index(drop=True)
        if TYPES[name] is float:
            column = pd.to_datetime((column * 1e6).round(), unit="us", utc=True).dt.as_unit("us")
        table[name] = column
    return table


def _record(sample: Sample) -> tuple[object, ...]:
    answers = list(sample.answers) if sample.judged else None
    return (
        sample.id,
        sample.time,
        sample.question,
        answers,
        sample.rejected,
        sample.context,
        sample.feedback_time,
    )
