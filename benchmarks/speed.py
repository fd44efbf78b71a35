"""evolvesim against a plain loop, Avalanche and the machine's limit: python benchmarks/speed.py DATA_DIR

Each round gives every side, in turn, the same episode of t5-small's real stream, starting from f_0. Ours goes
through the real server and rank, on Ray. Avalanche is installed into an environment of its own.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from statistics import median

import torch
from cost_model import T5_SMALL
from platformdirs import user_cache_path

from cluster.arithmetic import cpu_name, prepare_process, product_rates
from cluster.connection import connect
from cluster.placement import Placement, fit
from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.trainer import TrainerSpec
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.assets import RunAssets
from sim.runtime.ray_actors import RayActors
from sim.runtime.server import Server, ServerSpec
from sim.streams.sampled import Sampled

BATCH, EPOCHS, METHODS = 8, 4, ("finetune", "er", "ewc", "mir")
SIDES = ("plain", "avalanche", "limit")
AVALANCHE = ("avalanche-lib==0.6.0", "torch==2.14.1", "torchvision==0.29.1")  # A pair that imports.
SETTINGS = {
    "strategy": "er",
    "update.lr": 3e-4,
    "data.split_by": "context",  # The episode that every published ratio was measured on.
    "model.max_input_tokens": 512,
    "stream.episodes": 30,
    "checkpoint.every": 0,
    "params.er": {"replay_size": BATCH, "fresh": False},
    "params.mir": {"replay_size": BATCH, "candidates": 2 * BATCH},
    "params.ewc.fisher_size": 1,
}
VARIANTS = {
    "fp32": {},
    "fast": {"fast": True},
    "fast with LoRA": {"fast": True, "model.lora.rank": 16, "update.lr": 3e-3},
}


class Ours:
    def __init__(self, actors, data):
        self.ranks, self.server, self.settings = actors.ranks, actors.server, SETTINGS | {"data.dir": data}

    def start(self, settings, memory):
        config = load_config("small", self.settings | settings)
        resolved = ResolvedConfig(config)
        task = resolved.components.task.opened()
        spec = TrainerSpec(task, config.update, config.cluster, 0, resolved.parts, memory)
        facts = start_training(self.ranks, spec)
        self.server.call(Server.start, ServerSpec(resolved, task, facts.matmul, {}, {}), self.ranks)

    def answer(self, samples):
        replies = self.server.call(Server.answer, [sample.query for sample in samples])
        return [reply.answer.text for reply in replies]

    def learn(self, errors):
        self.server.call(Server.feedback, [], examples=errors)
        release, _ = self.server.call(Server.poll)
        return release.update

    def episode(self, queries, errors):
        started = time.perf_counter()
        self.answer(queries)
        served = time.perf_counter()
        update = self.learn(errors)
        transfer = time.perf_counter() - served - update.seconds
        self.answer(errors)
        return time.perf_counter() - started, transfer

    def shift(self):
        return math.hypot(*(row["shift_norm"] for row in self.ranks.call(Rank.weight_shift)))


@contextmanager
def rival(python, name):
    command = [python, Path(__file__).with_name("rivals.py"), name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run_job(job):
            print(json.dumps(job, default=asdict), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run_job


def avalanche_python(folder):
    if not (folder / "ready").exists():
        wanted = [*AVALANCHE, f"transformers=={version('transformers')}"]
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *wanted], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def rounds_of(ours, assets, config, count):
    """Episodes with a full batch of f_0's errors, each with upstream rows and earlier errors to replay."""
    ours.start({}, assets.memory)
    found, past, judge = [], [], assets.task.judge
    for queries in Sampled(Sampled.Options(), config, assets.pools.stream, judge).episodes[1:]:
        answers = zip(queries, ours.answer(queries), strict=True)
        errors = [sample for sample, text in answers if not judge.is_correct(text, sample.answers)]
        if len(errors) >= BATCH and len(past) >= BATCH:
            old = assets.memory[len(found) * BATCH :][:BATCH]
            memory = [row for pair in zip(old, past[-BATCH:], strict=True) for row in pair]
            found.append((queries, errors[:BATCH], memory))
        if len(found) == count:
            break
        past += as_rows(assets, errors)
    return found


def as_rows(assets, samples):
    return [assets.task.example(sample.query, sample.answers) for sample in samples]


def against_plain(ours, plain, job, queries, errors):
    theirs = plain(job | {"epochs": EPOCHS})
    yield "plain loop, seconds an episode", theirs["seconds"]
    for name, settings in VARIANTS.items():
        ours.start(settings | {"update.epochs": EPOCHS}, job["memory"])
        seconds, transfer = ours.episode(queries, errors)
        yield f"{name}: times as fast as the plain loop", theirs["seconds"] / seconds
        if name == "fp32":
            yield "fp32: percent of an episode in weight transfer", 100 * transfer / seconds
            yield "fp32: weight shift, in percent of the plain loop's", 100 * ours.shift() / theirs["shift"]


def against_avalanche(ours, avalanche, job, errors, candidates):
    """One step of each method, with its set-up and our transfer of the weights."""
    for method in METHODS:
        memory = candidates if method == "mir" else job["memory"]
        ours.start({"strategy": method, "update.epochs": 1}, memory)
        started = time.perf_counter()
        ours.learn(errors)
        seconds = time.perf_counter() - started
        theirs = avalanche(job | {"strategy": method, "memory": memory, "epochs": 1})
        assert theirs["rows"] >= BATCH * (1 + (method in ("er", "mir"))), "Avalanche did not replay"
        yield f"{method}: times as fast as Avalanche", theirs["seconds"] / seconds


def against_limit(ours, job, errors, candidates):
    """The ranks' time for an update, in fp32."""
    updates = {}
    for method in ("er", "mir", "er+ip_reg"):
        ours.start(
            {"strategy": method, "update.epochs": EPOCHS}, candidates if method == "mir" else job["memory"]
        )
        updates[method] = ours.learn(errors)
        if method == "er":
            rates = product_rates(rounds=20)
    rows, seconds = job["errors"] + job["memory"], updates["er"].seconds
    flops = 3 * EPOCHS * sum(T5_SMALL.forward_flops(len(row.inputs), len(row.targets)) for row in rows)
    yield from ((f"GFLOPS of {name}", rate) for name, rate in rates.items())
    yield "er: percent of the limit", 100 * flops / seconds / (1e9 * max(rates.values()))
    yield "mir: times er's update", updates["mir"].seconds / seconds
    yield "er+ip_reg: times er's update", updates["er+ip_reg"].seconds / seconds
    yield "er+ip_reg: percent of steps in conflict", 100 * updates["er+ip_reg"].diagnostics["conflict"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--avalanche-env", type=Path, default=user_cache_path("evolvesim") / "avalanche")
    sides = (arguments := parser.parse_args()).against
    prepare_process(torch.get_num_threads())  # So that the limit is measured as the ranks compute.
    config = load_config("small", SETTINGS | {"data.dir": arguments.data})
    resolved = ResolvedConfig(config)
    assets, results = RunAssets(resolved, resolved.read_corpus()), defaultdict(list)
    shared = {
        "model": config.model.name,
        "lr": config.update.lr,
        "batch_size": BATCH,
        "input_tokens": config.model.max_input_tokens,
        "answer_tokens": config.model.max_answer_tokens,
    }
    with ExitStack() as stack:
        plain = stack.enter_context(rival(sys.executable, "plain"))
        if "avalanche" in sides:
            avalanche = stack.enter_context(rival(avalanche_python(arguments.avalanche_env), "avalanche"))
        stack.enter_context(connect())
        ours = Ours(
            stack.enter_context(RayActors(Placement(fit(config.cluster)[0], "speed"))), arguments.data
        )
        for queries, errors, memory in rounds_of(ours, assets, config, arguments.rounds):
            job = shared | {
                "queries": as_rows(assets, queries),
                "errors": as_rows(assets, errors),
                "memory": memory[:BATCH],
            }
            for name, value in chain(
                against_plain(ours, plain, job, queries, errors) if "plain" in sides else (),
                against_avalanche(ours, avalanche, job, errors, memory) if "avalanche" in sides else (),
                against_limit(ours, job, errors, memory) if "limit" in sides else (),
            ):
                results[name].append(value)
                print(f"  {name}: {value:.2f}", file=sys.stderr, flush=True)
    print(f"{cpu_name()}, {torch.get_num_threads()} cores. Median (lowest to highest):")
    for name, values in results.items():
        print(f"{name}: {median(values):.2f} ({min(values):.2f} to {max(values):.2f}), n={len(values)}")


if __name__ == "__main__":
    main()
