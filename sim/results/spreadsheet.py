"""Tables as CSV, in which users' text cannot run as a spreadsheet's formula."""

import re

import pandas as pd

FORMULA_START = re.compile(r"^(?=\s*[=+\-@])")


def as_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with a quote mark before any text that would start a formula."""
    inert = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        inert[name] = [
            FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell for cell in table[name]
        ]
    return inert.to_csv(index=False, lineterminator="\n")
