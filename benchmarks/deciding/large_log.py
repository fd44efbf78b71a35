"""The time and the memory of the default comparison on a large log.

python -m benchmarks.deciding.large_log DATA OUT [ROWS]

The log has BANKING77's queries, 100,000 by default. A number before each makes them all distinct.
"""

import resource
import sys
from pathlib import Path

from benchmarks.deciding.logs import Log, intents
from benchmarks.deciding.regret import compare

if __name__ == "__main__":
    data, out, rows = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 100_000
    table, test = intents("banking", data)
    table = table.sample(rows, replace=True, random_state=0, ignore_index=True)
    table["text"] = table.index.astype(str) + " " + table["text"]
    comparison, seconds = compare(Log(table, test), out, minutes=None)
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # Linux counts kilobytes.
    print(f"{comparison.recommendation.strategy}, in {seconds:.0f} s and {gigabytes:.1f} GB.")
