"""`evolvesim` with these arguments, up to its first query. It writes when each stage began into a file."""

import json
import sys
import time
from pathlib import Path

import psutil

from cluster.process.importing import without_collection
from sim.commands.main import main

with without_collection():  # As `main` would.
    from sim.commands.terminal import Terminal

process, stages = psutil.Process(), {"Importing, and checking the config": 0.0}


def note_stage(_, name):
    stages[name] = time.time() - process.create_time()
    if name.startswith("Evaluating"):
        family = [process, *process.children(recursive=True)]
        busy = sum(sum(member.cpu_times()[:2]) for member in family)
        Path(sys.argv[1]).write_text(json.dumps({"stages": stages, "cpu_seconds": busy}))
        raise KeyboardInterrupt


Terminal.stage = note_stage
main(sys.argv[2:])
