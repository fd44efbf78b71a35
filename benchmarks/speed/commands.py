"""Whole commands, each in a new process: their start-up, and a comparison against separate runs."""

import compileall
import json
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
EVOLVESIM = (sys.executable, "-c", "import sys; from sim.commands.main import main; sys.exit(main())")
BARE = """
import os, torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
for kind in (AutoTokenizer, AutoModelForSeq2SeqLM):
    kind.from_pretrained("google-t5/t5-small")
os._exit(0)
"""
STRATEGIES, SEEDS, EPISODES = ("finetune", "er", "ewc", "guarded"), 3, 10


def seconds_of(*command, status=0):
    started = time.perf_counter()
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return time.perf_counter() - started


def compile_sources():
    """Write the bytecode that an install, or any earlier command, would have left."""
    for package in ("cluster", "sim", "strategies"):
        compileall.compile_dir(ROOT / package, quiet=1)


def first_query(data, *settings):
    with TemporaryDirectory() as folder:
        file = Path(folder, "stages.json")
        run = ("run", "--config", "small", "strategy=er", f"data.dir={data}", "--out", f"{folder}/run")
        seconds_of(sys.executable, "-m", "benchmarks.speed.stages", file, *run, *settings)
        return json.loads(file.read_text())


def start_up(data, rounds):
    compile_sources()
    first_query(data, "cluster.local=true")  # It fills the caches.
    for _ in range(rounds):
        bare = seconds_of(sys.executable, "-c", BARE)
        yield "seconds of a bare import and load", bare
        for place, is_local in (("local", True), ("on Ray", False)):
            found = first_query(data, f"cluster.local={is_local}")
            yield f"{place}, times a bare import and load", max(found["stages"].values()) / bare
            yield f"{place}, CPU seconds of all processes", found["cpu_seconds"]
            for (stage, start), (_, end) in pairwise(found["stages"].items()):
                yield f"{place}, seconds in '{stage}'", end - start


def messages(rounds):
    compile_sources()
    for _ in range(rounds):
        yield "--help, seconds", seconds_of(*EVOLVESIM, "--help")
        for command in ("run", "compare", "sweep --space er"):
            mistake = seconds_of(*EVOLVESIM, *command.split(), "update.lrr=1", status=2)
            yield f"a config error of {command.split()[0]}, seconds", mistake


def comparison(data):
    shared = ("--config", "intents", f"data.dir={data}", f"stream.episodes={EPISODES}", "eval.size=300")
    with TemporaryDirectory() as folder:

        def separately(seeds):
            return sum(
                seconds_of(
                    *EVOLVESIM,
                    "run",
                    *shared,
                    f"strategy={name}",
                    f"seed={seed}",
                    f"--out={folder}/{name}{seed}",
                )
                for seed in seeds
                for name in STRATEGIES
            )

        # f_0 is trained once a machine, and neither side is to pay for that.
        seconds_of(
            *EVOLVESIM, "run", *shared, "strategy=frozen", "cluster.local=true", f"--out={folder}/first"
        )
        apart, rows = separately(range(1)), ("--strategies", ",".join(STRATEGIES), "--seeds", str(SEEDS))
        together = seconds_of(*EVOLVESIM, "compare", *shared, *rows, f"--out={folder}/all")
        apart += separately(range(1, SEEDS))
    yield "seconds", together
    yield "times as fast as separate runs", apart / together
