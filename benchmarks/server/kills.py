"""Kill a run at ten random moments, and compare it with an undisturbed one.

    python benchmarks/server/kills.py [SEED]

One moment falls anywhere in start-up. The others follow the first new row of results by a random wait.
"""

import filecmp
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import sim

SETTINGS = [
    f"stream.log={Path(__file__).parents[2] / 'examples/queries.csv'}",
    *("stream.size=10", "strategy=er+ewc", "params.ewc.online=true", "params.ewc.fisher_size=8"),
    *("params.ewc.coefficient=100", "trigger=errors+drift", "params.errors.count=6", "update.lag=1"),
    *("feedback.share=0.8", "feedback.delay=1", "feedback.wrong=0.05", "gate.budget=15", "gate.size=60"),
    *("model.dropout=0.1", "eval.size=40", "checkpoint.every=1"),
]
FILES = ["queries.jsonl", "metrics.csv", "held_out.jsonl", "weight_shift.jsonl", "model/model.safetensors"]
KILLS = 10


def start(out):
    command = [Path(sys.executable).with_name("evolvesim"), "run", "--out", out, "--resume", *SETTINGS]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def last_write(out):
    try:
        return (out / "queries.jsonl").stat().st_mtime_ns
    except FileNotFoundError:
        return None


def main(seed="0"):
    rng = Random(seed)
    with TemporaryDirectory() as folder:
        calm, killed = Path(folder, "calm"), Path(folder, "killed")
        assert start(calm).wait() == 0
        summary = sim.load(calm).summary
        startup = summary["seconds"]["startup"]
        work = sum(summary["seconds"][phase] for phase in ("serve", "update", "evaluate"))
        for kill in range(KILLS):
            before, process = last_write(killed), start(killed)
            while kill and process.poll() is None and last_write(killed) == before:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 1.6 * work / KILLS if kill else startup))
            assert process.poll() is None, "the run ended before it was killed"
            process.kill()
            process.wait()
            print(f"Kill {kill + 1}: the folder has", sorted(p.name for p in killed.glob("checkpoints/*")))
        assert start(killed).wait() == 0
        same, *_ = filecmp.cmpfiles(calm, killed, FILES, shallow=False)
        print(f"{len(same)} of {len(FILES)} files are identical. Updates: {summary['updates']}")
        return same != FILES


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
