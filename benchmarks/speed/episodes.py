"""Episodes and updates, against a plain loop, against Avalanche and against the machine's limit.

Each side goes on from round to round. The first round also pays for fresh memory.
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import version
from itertools import chain
from operator import eq
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.costs.cost_model import T5_SMALL
from benchmarks.speed.ours import as_ids
from cluster.process.arithmetic import product_rates

AVALANCHE = ("avalanche-lib==0.6.0", "torch==2.14.1", "torchvision==0.29.1")  # A pair that imports.


@contextmanager
def rival(python, script):
    """Yield a function that sends a request to a rival's process, and returns its answer."""
    command = [python, Path(__file__).with_name(script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(**request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def peer_python(name, packages):
    """Return the interpreter of an environment with these packages, which is made once."""
    folder = user_cache_path("evolvesim") / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def against_plain(start_ours, rounds, with_fast=False):
    """Our actors end before the plain loop starts: with a chat model, both at once do not fit in 24 GiB."""
    with start_ours() as ours:
        stream = ours.stream(rounds)
        ours.start({})
        job = ours.job()
        played, shifts = zip(*((ours.play(episodes), ours.shift()) for episodes in stream), strict=True)
        if with_fast:
            ours.start({"fast": True})
            fast = [
                ours.play(episodes, result.errors) for episodes, result in zip(stream, played, strict=True)
            ]
    with rival(sys.executable, "plain.py") as plain:
        plain(start=job)
        for number, result in enumerate(played):
            theirs = plain(play=result.episodes)
            yield "times as fast as the plain loop", theirs["seconds"] / result.seconds
            if with_fast:
                yield "times as fast with fast=true", theirs["seconds"] / fast[number].seconds
            yield "the plain loop's seconds an episode", theirs["seconds"] / len(result.episodes)
            same = sum(map(eq, result.answers, ours.texts(theirs["answers"], result.labels)))
            yield "percent of answers that are the plain loop's", 100 * same / len(result.answers)
            yield "weight shift, in percent of the plain loop's", 100 * shifts[number] / theirs["shift"]
            yield "percent of an episode in weight transfer", 100 * result.transfer_seconds / result.seconds


def against_avalanche(start_ours, rounds, errors, replayed, epochs, updates):
    """Each round has `updates` of `errors` queries each."""
    python = peer_python("avalanche", [*AVALANCHE, f"transformers=={version('transformers')}"])
    with start_ours() as ours, rival(python, "avalanche_loop.py") as avalanche:
        batches = ours.mistakes(rounds * updates, errors)
        for method in ("finetune", "er", "ewc", "mir"):
            ours.start_like_avalanche(method, errors, replayed, epochs)
            steps = -(-errors // ours.config.update.batch_size)
            memory, *admitted = ours.admitted([ours.assets.memory[:2048], *map(ours.rows, batches)])
            job = {"strategy": method, "epochs": epochs, "replayed": replayed, "candidates": 2 * replayed}
            job |= {"memory": as_ids(memory), "updates": list(map(as_ids, admitted))}
            job["labels"] = 1 + max(row.targets[0] for row in chain(memory, *admitted))
            avalanche(start=ours.job() | job)
            for start in range(0, len(batches), updates):
                seconds = sum(ours.learn(batch)[0] for batch in batches[start : start + updates])
                theirs = avalanche(play=updates)
                rows = errors + steps * replayed * {"er": 1, "mir": 5}.get(method, 0)
                assert 0.9 < theirs["rows"] / (rows * epochs * updates) < 1.1, (
                    f"Avalanche ran {theirs['rows']} rows"
                )
                yield f"{method}, times as fast as Avalanche", theirs["seconds"] / seconds


def against_limit(start_ours, rounds):
    """The ranks' time for an update of t5-small in fp32."""
    with start_ours() as ours:
        size, updates = ours.workload.most_errors, {}
        batches = ours.mistakes(rounds, size)
        for method in ("er", "mir", "er+ip_reg"):
            ours.start({"strategy": method, "params.mir": {"replay_size": size, "candidates": 2 * size}})
            for number, batch in enumerate(batches):
                update = updates[method, number] = ours.learn(batch)[1]
                if method != "er":
                    yield f"{method}, times er's update", update.seconds / updates["er", number].seconds
                    continue
                rows = [row for step in ours.steps() for row in chain(*step)]
                flops = 3 * sum(
                    T5_SMALL.forward_flops(len(row["inputs"]), len(row["targets"])) for row in rows
                )
                rate = max(product_rates(rounds=10).values())
                yield "the limit, in GFLOPS", rate
                yield "er, percent of the limit", 100 * flops / update.seconds / (1e9 * rate)
    yield "er+ip_reg, percent of the last update's steps in conflict", 100 * update.diagnostics["conflict"]
