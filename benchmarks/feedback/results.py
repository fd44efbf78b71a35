"""The committed results of this folder's benchmarks, which are resumed row by row."""

from pathlib import Path

import pandas as pd

from sim.results.evidence.gaps import estimate

HERE = Path(__file__).parent


def is_saved(name, **keys):
    """Tell whether the table `name` has a row with these values."""
    file = HERE / f"{name}.csv"
    return file.exists() and bool(_matches(pd.read_csv(file), keys).any())


def save(name, rows, **keys):
    """Put these rows into the table `name`, in place of any earlier ones with the values `keys`."""
    file, table = HERE / f"{name}.csv", pd.DataFrame([keys | row for row in rows]).round(4)
    print(table.to_string(index=False), flush=True)
    if file.exists():
        earlier = pd.read_csv(file)
        table = pd.concat([earlier[~_matches(earlier, keys)], table])
    table.to_csv(file, index=False)


def with_interval(name, values):
    """Return the mean of one value for each query, and the half width of its 95% interval."""
    gap = estimate(values)
    return {name: gap.points, f"{name}_ci": gap.margin}


def _matches(table, keys):
    return (table[list(keys)] == pd.Series(keys)).all(axis=1)
