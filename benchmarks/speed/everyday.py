"""The other commands and functions, on a small and a large input, beside the obvious alternative to each.

python -m benchmarks.speed.everyday

A command and its alternative each get a new process, and a function and its alternative run in this one.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import sim
from benchmarks.costs.log_memory import records, write_chats, write_table
from benchmarks.speed.commands import EVOLVESIM, compile_sources, seconds_of

LOG_ROWS = (1000, 200_000)
LOGS = {"csv": (write_table, "read_csv", {}), "jsonl": (write_chats, "read_json", {"lines": True})}
EPISODES, EPISODE_SIZE = (4, 200), 64
SCORES = 10_000
GENERATE = """
import sys
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
prompt = AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt")
AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1]).generate(**prompt, max_new_tokens=4)
"""


def seconds_of_call(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def beside(name, ours, alternative, theirs):
    yield f"{name}, seconds", ours
    yield f"{name}, times {alternative}", ours / theirs


def on_log(path, rows):
    suffix = path.suffix[1:]
    write, reader, options = LOGS[suffix]
    write(path, records(rows, judged=0.2, in_order=True))
    size = f"{rows:,} rows of {suffix}"
    plain = seconds_of(sys.executable, "-c", f"import pandas; pandas.{reader}({str(path)!r}, **{options})")
    yield from beside(f"inspect, {size}", seconds_of(*EVOLVESIM, "inspect", path), "pandas", plain)
    plain = seconds_of_call(getattr(pd, reader), path, **options)
    yield from beside(f"sim.read_log, {size}", seconds_of_call(sim.read_log, path), "pandas", plain)


def on_run(folder, episodes):
    size = f"{episodes * EPISODE_SIZE:,} queries"
    settings = ("strategy=memory", "cluster.local=true", "eval.every=50")
    stream = (f"stream.episodes={episodes}", f"stream.size={EPISODE_SIZE}")
    yield f"run, {size}, seconds", seconds_of(*EVOLVESIM, "run", *settings, *stream, "--out", folder)
    yield f"report, {size}, seconds", seconds_of(*EVOLVESIM, "report", folder)

    plain = seconds_of_call(pd.read_json, folder / "queries.jsonl", lines=True)
    ours = seconds_of_call(lambda: sim.load(folder).queries)
    yield from beside(f"sim.load and its queries, {size}", ours, "pandas", plain)

    model = folder.with_suffix(".model")
    yield (
        f"export, {size}, seconds",
        seconds_of(*EVOLVESIM, "export", folder, "--weights-only", "--out", model),
    )

    error = sim.load(folder).queries.query("not correct").iloc[0]
    query = ("--question", error.question, "--context", error.context)
    plain = seconds_of(sys.executable, "-c", GENERATE, model, f"{error.question} {error.context}")
    yield from beside(f"ask, {size}", seconds_of(*EVOLVESIM, "ask", folder, *query), "transformers", plain)
    sim.ask(folder, error.question)  # The first call imports torch.
    yield f"sim.ask, {size}, seconds", seconds_of_call(sim.ask, folder, error.question, error.context)
    yield f"forget, {size}, seconds", seconds_of(*EVOLVESIM, "forget", folder, *query)


def everyday():
    """Yield the figures by name. Comparisons, sweeps and servers have benchmarks of their own."""
    compile_sources()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield "strategies, seconds", seconds_of(*EVOLVESIM, "strategies")
        yield "examples, seconds", seconds_of(*EVOLVESIM, "examples", folder / "examples")
        # It also trains the demo's model, on a machine that does not have that yet.
        fisher = ("fisher", "cluster.local=true", "--out", folder / "fisher")
        yield "fisher, seconds", seconds_of(*EVOLVESIM, *fisher)
        check = ("check-strategy", "er", "cluster.max_cores=1")
        yield "check-strategy er on one rank, seconds", seconds_of(*EVOLVESIM, *check)

        sim.score("Nile", "Nile")  # The first call imports the scorers.
        scoring = sum(seconds_of_call(sim.score, f"Nile {number}", "the Nile") for number in range(SCORES))
        yield "sim.score, microseconds a call", 1e6 * scoring / SCORES

        for rows in LOG_ROWS:
            for suffix in LOGS:
                yield from on_log(folder / f"log.{suffix}", rows)
        for episodes in EPISODES:
            yield from on_run(folder / f"run-{episodes}", episodes)


if __name__ == "__main__":
    for name, value in everyday():
        print(f"{name}: {value:.2f}", flush=True)
