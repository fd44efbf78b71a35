"""The peak memory of `sim.read_log` over the size of its file.

python -m benchmarks.costs.log_memory [ROWS]
"""

import csv
import json
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

READ = """
import resource, sys, time, sim, sim.data.logs.frame, sim.workflows.inspection
read, peak = sim.read_log, lambda: 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before, started = peak(), time.perf_counter()
print(len(read(sys.argv[1])), peak() - before, time.perf_counter() - started)
"""


def records(count, judged, in_order):
    rng = Random(0)
    for number in range(count):
        time = 1_790_000_000 + (number if in_order else rng.randrange(count))
        question = f"Where is my parcel {rng.getrandbits(40)}, and when will it come to flat {number}?"
        answer = f"It is at depot {rng.getrandbits(20)}." if rng.random() < judged else ""
        yield {"id": f"q{number}", "time": time, "question": question, "answer": answer}


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "time", "question", "answer"])
        writer.writeheader()
        writer.writerows(rows)


def write_chats(path, rows):
    with path.open("w") as file:
        for row in rows:
            turns = {
                "system": "You track parcels.",
                "user": row.pop("question"),
                "assistant": "I cannot say.",
            }
            messages = [{"role": role, "content": text} for role, text in turns.items()]
            print(json.dumps(row | {"messages": messages}), file=file)


CASES = {
    "CSV, a fifth judged": ("log.csv", write_table, 0.2, True),
    "CSV, all judged, out of order": ("log.csv", write_table, 1, False),
    "Chats in JSON Lines, a fifth judged": ("log.jsonl", write_chats, 0.2, True),
}

if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    for title, (name, write, judged, in_order) in CASES.items():
        with TemporaryDirectory() as folder:
            write(path := Path(folder, name), records(count, judged, in_order))
            output = subprocess.run(
                [sys.executable, "-c", READ, path], capture_output=True, check=True
            ).stdout
            (rows, peak, seconds), size = map(float, output.split()), path.stat().st_size
        print(f"{title}: {rows:,.0f} rows, {size / 1e6:.0f} MB, peak {peak / size:.1f}×, {seconds:.0f} s")
