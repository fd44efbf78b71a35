"""Throughput and latency of `evolvesim serve` under 32 clients, against a FastAPI handler around a pipeline.

python -m benchmarks.server.serving chat [--data DIR] [key=value ...]
"""

import argparse
import asyncio
import itertools
import os
import secrets
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import numpy as np
from tabulate import tabulate

from cluster.process.arithmetic import cpu_name
from sim.data.pools import interleave
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.assets import RunAssets
from sim.workflows.serve.access import ADMIN_KEY, API_KEY, Address

CLIENTS, RELEASES = 32, 3
KEYS = {name: secrets.token_hex(16) for name in (API_KEY, ADMIN_KEY)}
CHAT = [
    "model.name=HuggingFaceTB/SmolLM2-135M-Instruct",
    "model.lora.rank=8",
    "update.epochs=2",
    "data.pool_size=64",
]
SCENARIOS = {"chat": ("facts", CHAT), "classifier": ("intents", [])}
# The gate judges every update, and lets it pass, since the benchmark is about releases under load.
LEARNING = ["strategy=er", "gate.budget=99", "gate.size=64"]


@dataclass
class Load:
    """What the clients met in one phase."""

    seconds: float = 0
    latencies: list = field(default_factory=list)
    failed: int = 0
    answers: dict = field(default_factory=dict)
    versions: set = field(default_factory=set)

    @property
    def rate(self):
        return len(self.latencies) / self.seconds


def queries(samples):
    """Yield questions with their answers. None comes twice, or a version would reuse its answer."""
    distinct = {sample.question: sample.answers[0] for sample in samples if sample.answers}
    for lap in itertools.count():
        yield from (
            (f"{question} ({lap})" if lap else question, answer) for question, answer in distinct.items()
        )


async def load(url, source, is_over=None, feedback_seconds=None, clients=CLIENTS, **options):
    """Have each client ask as soon as it has its last answer. One reply gets feedback each few seconds.

    A question is a text, or a chat as pairs of a role and a text. `options` go into each request.
    """
    found, started, next_feedback = Load(), time.perf_counter(), 0

    async def client(session):
        nonlocal next_feedback
        for question, answer in source:
            asked = time.perf_counter()
            if is_over and is_over(found, asked - started):
                return
            turns = [("user", question)] if isinstance(question, str) else question
            messages = [{"role": role, "content": text} for role, text in turns]
            body = {"model": "any", "messages": messages, **options}
            try:
                async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                    reply = await response.json()
                found.latencies.append(time.perf_counter() - asked)
                found.answers[question] = reply["choices"][0]["message"]["content"]
                found.versions.add(reply.get("system_fingerprint"))
                if feedback_seconds and time.perf_counter() >= next_feedback:
                    next_feedback = time.perf_counter() + feedback_seconds
                    async with session.post(f"{url}/v1/feedback", json={"id": reply["id"], "answer": answer}):
                        pass
            except aiohttp.ClientError:
                found.failed += 1

    headers = {"Authorization": f"Bearer {KEYS[API_KEY]}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    found.seconds = time.perf_counter() - started
    return found


@contextmanager
def running(command):
    """Yield the URL of a server, whose `command` is a function of its port."""
    with Address("127.0.0.1", 0).bound() as free:
        address = Address(*free.getsockname())
    words = list(map(str, command(address.port)))
    with subprocess.Popen(words, env=os.environ | KEYS, stdout=sys.stderr) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"{address}/health"):
                    break
                time.sleep(0.5)
            else:
                sys.exit("The server did not start.")
            yield str(address)
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("--data", help="a folder of datasets, in place of the hub")
    parser.add_argument("--seconds", type=float, default=30, help="the least length of each phase")
    parser.add_argument("settings", nargs="*")
    given = parser.parse_intermixed_args()
    name, settings = SCENARIOS[given.scenario]
    data = [f"data.dir={given.data}"] if given.data else []
    settings = [*settings, *LEARNING, *data, *given.settings]
    resolved = ResolvedConfig(load_config(name, settings))
    assets, model = RunAssets(resolved, resolved.read_corpus()), resolved.config.model
    pool = assets.pools.stream
    samples = [*pool.evolving, *interleave(pool.ood), *pool.upstream]

    def measured(url, source):
        asyncio.run(load(url, itertools.repeat(("Hello.", "")), lambda _, seconds: seconds > 1, clients=1))
        return asyncio.run(load(url, source, lambda _, seconds: seconds > given.seconds))

    def has_releases(found, seconds):
        return seconds > given.seconds and len(found.versions) > RELEASES

    phases = {}
    with TemporaryDirectory() as folder:
        ours = [Path(sys.executable).with_name("evolvesim"), "serve", "--config", name, *settings]
        with running(lambda port: [*ours, "--out", Path(folder, "server"), "--port", port]) as url:
            source = queries(samples)
            phases["evolvesim, idle"] = measured(url, source)
            phases["evolvesim, updating"] = asyncio.run(
                load(url, source, has_releases, feedback_seconds=0.05)
            )
    plain = assets.task.base_recipe.folder if assets.task.base_recipe else model.name, model.prompt
    tokens = 0 if assets.task.has_labels else model.max_answer_tokens
    command = [sys.executable, "-m", "benchmarks.server.plain_server", *plain]
    with running(lambda port: [*command, port, tokens]) as url:
        baselines = {
            f"pipeline, {way}": measured(f"{url}/{way}", queries(samples)) for way in ("serial", "threads")
        }

    best, first = max(baselines.values(), key=lambda phase: phase.rate), phases["evolvesim, idle"].answers
    rows = [
        (
            label,
            phase.rate,
            phase.rate / best.rate,
            *1000 * np.percentile(phase.latencies, [50, 99]),
            len(phase.latencies),
            phase.failed,
            len(phase.versions) - 1,
        )
        for label, phase in (baselines | phases).items()
    ]
    header = ["server", "requests/s", "ratio", "p50 ms", "p99 ms", "requests", "failed", "releases"]
    print(f"{model.name}, {CLIENTS} clients, {cpu_name()}, {os.cpu_count()} cores\n")
    print(tabulate(rows, header, "github", floatfmt=("", ".2f", ".2f", ".0f", ".0f")))
    shared = first.keys() & best.answers.keys()
    print(f"\nEqual answers: {sum(first[key] == best.answers[key] for key in shared)} of {len(shared)}.")


if __name__ == "__main__":
    main()
