"""A server with two replicas, wrong feedback and kills: python -m benchmarks.server.soak DATA OUT

MiniLM begins with a head on 1,240 of BANKING77's queries, and is asked random ones of the training file.
Those have labels that it lacks, so feedback comes with the admin key.
Processes are killed in the first half, so that the second shows whether memory grows. OUT must be new.
"""

import argparse
import asyncio
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import aiohttp
import pandas as pd
import psutil
import torch
import yaml
from safetensors.torch import load_file

import sim
from cluster.training.snapshot import Snapshot
from sim.data.logs.events import events_in, segments_of
from sim.workflows.serve.state import ServerState
from strategies import Query
from strategies.matching.names import ENCODER
from tests.support.server import ADMIN, API, KEYS, RunningServer

CLIENTS, STRETCHES = 32, 20
JUDGED, WRONG = 0.04, 0.1
"""The share of the replies that get an answer as their feedback, and of those answers that are mistaken."""
KILLS = {2: "ReplicaActor", 4: "Rank", 6: "Server", 8: "everything", 9: "ReplicaActor"}
"""What is killed during each of these stretches."""
CONFIG = {
    "task": "classify",
    "strategy": "er",
    "trigger": "errors",
    "model": {"name": ENCODER, "max_input_tokens": 64, "dropout": 0.0, "train_layers": 2},
    "pretrain": {"head_only": True},
    "update": {"lr": 5e-5, "head_lr": 2e-3, "epochs": 1},
    "params": {"er": {"successes": True, "replay_size": 64, "buffer_size": 2048}, "errors": {"count": 40}},
    "stream": {"size": 500},
    "serve": {"replicas": 2, "log_megabytes": 64, "keep_versions": 8},
    "cluster": {"threads": 1},
}


class Soak:
    def __init__(self, data, out):
        self.out, self.rng, self.starts = out, Random(0), 0
        self.queries = pd.read_csv(data / "banking77/train.csv.gz").to_numpy()
        self.acknowledged, self.failures = {}, Counter()
        (out / "config.yaml").write_text(
            yaml.safe_dump(CONFIG | {"data": {"upstream": str(data / "router/seed.csv.gz")}})
        )
        self.start("--config", out / "config.yaml")

    def start(self, *arguments):
        self.starts += 1
        server = RunningServer(
            self.out / f"output-{self.starts}", [*arguments, "--out", self.out / "server"], KEYS
        )
        server.connect()
        self.server = server

    def processes(self):
        driver = psutil.Process(self.server.process.pid)
        return [driver, *driver.children(recursive=True)]

    def megabytes(self):
        """Return the memory of its processes by their names, with shared pages counted once."""
        sizes = Counter()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                name = re.split(r"(?<!:)[:. ](?!:)", Path(process.cmdline()[0]).name)[0]
                sizes[name] += round(process.memory_full_info().pss / 1e6)
        return sizes

    def kill(self, kind):
        if kind == "everything":
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.start("--resume")
            return
        # While an actor works, its process has the name of the call.
        while True:
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    if re.fullmatch(rf"ray::(Ray)?{kind}", "".join(process.cmdline())):
                        process.kill()
                        return

    async def post(self, session, route, body, key=API):
        """Send a request until it succeeds, as a client would."""
        while True:
            try:
                async with session.post(
                    f"{self.server.url}/v1/{route}", json=body, headers={"Authorization": f"Bearer {key}"}
                ) as response:
                    if response.status < 300:
                        return await response.json()
                    self.failures[str(response.status)] += 1
                    assert response.status >= 429, await response.text()
            except aiohttp.ClientError:
                self.failures["no connection"] += 1
            await asyncio.sleep(2)

    async def client(self, session, remaining):
        for _ in remaining:
            text, label = self.rng.choice(self.queries)
            reply = await self.post(session, "completions", {"prompt": text})
            if self.rng.random() < JUDGED:
                answer = self.rng.choice(self.queries)[1] if self.rng.random() < WRONG else label
                await self.post(
                    session, "feedback", {"id": reply["id"], "answer": answer, "new_label": True}, ADMIN
                )
                self.acknowledged[int(reply["id"].rpartition("-")[2])] = answer

    async def stretch(self, count, victim):
        async def kill_soon():
            await asyncio.sleep(2)
            if victim:
                await asyncio.to_thread(self.kill, victim)

        remaining = iter(range(count))
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(kill_soon(), *(self.client(session, remaining) for _ in range(CLIENTS)))


def accuracy(folder, number, test):
    from sim.workflows.serve.stored import ServerVersions

    answers = ServerVersions(folder).load(number).version.answer([Query(text) for text in test["text"]])
    return 100 * (test["category"] == [answer.text for answer, _ in answers])


def replays_alike(folder, out):
    """Tell whether a replay has the server's releases, and ends with its weights."""
    settings = {"eval": {"size": 8, "every": 100_000, "frontier": False, "kl_size": 0}, "cluster.local": True}
    replay = sim.simulate(None, settings, log=folder, out=out)

    def releases(files):
        events = (event for file in files for event in events_in(file))
        return [
            (one["episode"], one["version"], one["learned"]) for one in events if one["event"] == "release"
        ]

    stored = Snapshot.read(folder / f"versions/episode-{ServerState.load(folder).trainer:06}.safetensors")
    exported = load_file(replay.path / "model/model.safetensors")
    return {
        "same releases": releases(segments_of(folder)) == releases([out / "events.jsonl"]),
        "same weights": all(
            torch.equal(weights[: exported[name].numel()], exported[name].flatten())
            for name, weights in stored.weights()
        ),
    }


def main(data, out, requests):
    out.mkdir(parents=True)
    soak, folder, rows = Soak(data, out), out / "server", []
    try:
        for number in range(1, STRETCHES + 1):
            asyncio.run(soak.stretch(requests // STRETCHES, KILLS.get(number)))
            soak.server.wait_for(lambda: soak.server.admin.get("/v1/versions").is_success)
            soak.server.wait_for(lambda: not soak.server.versions()["updating"])  # Memory is taken at rest.
            sizes, live = soak.megabytes(), soak.server.versions()["live"]
            row = {"requests": number * requests // STRETCHES, "killed": KILLS.get(number), "version": live}
            rows.append(row | {"megabytes": sizes.total(), "retried": soak.failures.total()})
            print(rows[-1], dict(soak.failures), dict(sizes), flush=True)
            soak.failures.clear()
    finally:
        soak.server.stop()
    events = [event for file in segments_of(folder) for event in events_in(file)]
    logged = {event["id"]: event["answers"][0] for event in events if event["event"] in ("feedback", "held")}
    state, test = ServerState.load(folder), pd.read_csv(data / "banking77/test.csv.gz")
    waiting = {entry.feedback.id for entry in state.deployment.backlog.entries}
    waiting |= {
        one["id"]
        for one in events
        if one["event"] == "feedback" and one["episode"] > state.deployment.episode
    }
    learned = {id for event in events for id in event.get("learned", ())}
    listed = state.activity.unlearned.keys()
    first, last = accuracy(folder, 0, test), accuracy(folder, None, test)
    figures = {
        "acknowledged feedback": len(soak.acknowledged),
        "not in the log": sum(logged.get(id) != answer for id, answer in soak.acknowledged.items()),
        "learned": len(learned),
        "set aside": len(listed),
        "not learned, listed or waiting": len(soak.acknowledged.keys() - learned - listed - waiting),
        "released": state.activity.released,
        "refused": state.activity.refused,
        "accuracy of version 0": round(first.mean(), 2),
        "accuracy of the last": round(last.mean(), 2),
        "half of the gain's 95% interval": round(1.96 * (last - first).sem(), 2),
    }
    print(figures, flush=True)
    figures |= replays_alike(folder, out / "replay")
    Path(__file__).with_name("soak.json").write_text(
        json.dumps(figures | {"stretches": rows}, indent=1) + "\n"
    )
    print(figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--requests", type=int, default=100_000)
    main(**vars(parser.parse_args()))
