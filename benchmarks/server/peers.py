"""`evolvesim serve` against llama.cpp and ONNX Runtime, in fp32. Each side gets the same requests."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
import urllib.request
from itertools import islice
from pathlib import Path
from statistics import median

import joblib
from huggingface_hub import hf_hub_download, snapshot_download

from benchmarks.deciding.logs import intents
from benchmarks.server.serving import CLIENTS, KEYS, load, running
from benchmarks.speed import workloads
from benchmarks.speed.episodes import peer_python
from sim.workflows.serve.access import ADMIN_KEY, API_KEY

PEERS = (
    "fastapi",
    "gguf==0.19.0",
    "ml_dtypes",
    "onnxruntime==1.32.0",
    "safetensors",
    "tokenizers==0.23.3",
    "uvicorn[standard]",
)
HERE = Path(__file__).parent
REPLY_TOKENS, SLOT_TOKENS = 64, 512
ADMIN_ROUTES = ("/v1/models", "/v1/feedback", "/v1/versions", "/metrics", "/")


def ours(config, settings, folder):
    command = [Path(sys.executable).with_name("evolvesim"), "serve", "--config", config, "gate.budget=null"]
    command += [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return running(lambda port: [*command, "--out", folder, "--port", port])


def under_load(server, questions, counts, **options):
    """Return what each number of clients meets, given how many questions they are to ask in all."""
    source, found = ((question, None) for question in questions), {}
    with server as url:
        asyncio.run(load(url, islice(source, 3), clients=1, **options))
        for clients, count in counts.items():
            found[clients] = asyncio.run(load(url, islice(source, count), clients=clients, **options))
            assert not found[clients].failed
    return found


def ratios(own, theirs, peer):
    for clients in own:
        yield f"{clients} at a time, times as fast as {peer}", own[clients].rate / theirs[clients].rate
        yield f"{clients} at a time, our requests a second", own[clients].rate


def against_llama_cpp(data, scratch):
    """SmolLM2 replies to real chats, greedily. It needs `llama-server`, which conda-forge has."""
    if not shutil.which("llama-server"):
        print("llama-server is not on the PATH, so its rows are left out.", file=sys.stderr)
        return
    folder, file = (
        snapshot_download(workloads.SMOLLM, allow_patterns=["*.json", "model.safetensors"]),
        scratch / "f32.gguf",
    )
    subprocess.run([peer_python("servers", PEERS), HERE / "write_gguf.py", folder, file], check=True)
    chats = [tuple((turn["role"], turn["content"]) for turn in turns[:-1]) for turns in workloads.chats(data)]
    counts, options = {1: 16, CLIENTS: 160}, {"max_tokens": REPLY_TOKENS, "temperature": 0}
    settings = workloads.chat(data, scratch, strategy="memory", **{"model.max_answer_tokens": REPLY_TOKENS})
    own = under_load(ours(settings.config, settings.settings, scratch / "chat"), chats, counts, **options)
    command = ["llama-server", "--model", file, "--threads", joblib.cpu_count(), "--log-disable", "--offline"]
    command += ["--parallel", CLIENTS, "--ctx-size", CLIENTS * SLOT_TOKENS]
    theirs = under_load(running(lambda port: [*command, "--port", port]), chats, counts, **options)
    yield from ratios(own, theirs, "llama.cpp")
    answers = [(text, theirs[n].answers[chat].strip()) for n in own for chat, text in own[n].answers.items()]
    yield "percent of replies that are llama.cpp's", 100 * sum(a == b for a, b in answers) / len(answers)


def against_onnx_runtime(data, scratch):
    """MiniLM classifies BANKING77's queries."""
    texts = list(dict.fromkeys(intents("banking", Path(data))[0]["text"]))
    counts = {1: 1000, CLIENTS: 6000}
    own = under_load(
        ours("intents", {"data.dir": data, "strategy": "refit"}, scratch / "labels"), texts, counts
    )
    files = [
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
    ]
    command = [peer_python("servers", PEERS), HERE / "onnx_server.py", *files]
    yield from ratios(own, under_load(running(lambda port: [*command, port]), texts, counts), "ONNX Runtime")


def routes(data, scratch):
    """The operator's routes, on a new server and after 5,000 queries with feedback on some."""
    table = intents("banking", Path(data))[0]
    with ours("intents", {"data.dir": data, "strategy": "refit"}, scratch / "routes") as url:
        yield from route_times(url, "new")
        source = zip(table["text"][:5000], table["label"], strict=False)
        asyncio.run(load(url, source, feedback_seconds=0.05))
        yield from route_times(url, "used")


def route_times(url, state):
    for route in ADMIN_ROUTES:
        key = KEYS[API_KEY if route == "/v1/models" else ADMIN_KEY]
        request, seconds = urllib.request.Request(url + route, headers={"Authorization": f"Bearer {key}"}), []
        for _ in range(5):
            started = time.perf_counter()
            with urllib.request.urlopen(request) as response:
                response.read()
            seconds.append(time.perf_counter() - started)
        yield f"GET {route} of a {state} server, milliseconds", 1000 * median(seconds)
