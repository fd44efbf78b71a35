"""What each hook into another library saves: python -m benchmarks.speed.hooks [PART ...]

A figure is the cost without the hook over the cost with it. The two sides take turns within one run. Unless a
row says otherwise, the cost is the CPU time of one thread, so other programs may use the cores meanwhile.
The models have random weights.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import joblib
import psutil
import torch
from transformers import AutoModelForSequenceClassification, BertConfig, T5Config, T5ForConditionalGeneration

from cluster.process import arithmetic
from cluster.process.environment import worker_variables
from sim.models import cross_attention, first_tokens, t5_packing
from sim.models.logs import quieten_libraries
from sim.models.weights import mapping_files

ROUNDS = 5
MINILM = BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
IMPORT = """
import time
from contextlib import nullcontext
from cluster.process.importing import without_collection
with {}():
    import sim.models.loading
print(time.process_time())
"""
TWO_THREADS = """
import time
import torch
torch.set_num_threads(2)
model = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
for step in range(11):
    if step == 1:
        started = time.perf_counter()
    model(torch.randn(16, 40, 128)).sum().backward()
print(time.perf_counter() - started)
"""
SHUTDOWN = """
import time
from cluster.on_ray.connection import connect
import ray
with connect():
    started = time.perf_counter()
    {}
print(time.perf_counter() - started)
"""


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def ratios(without_hook, with_hook):
    without_hook(), with_hook()
    return [cpu_seconds(without_hook) / cpu_seconds(with_hook) for _ in range(ROUNDS)]


def printed_by(code, variables=()):
    """Return the number that `code` prints in a new process."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "RAY_ADDRESS": ""} | dict(variables)
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def t5_small():
    model = T5ForConditionalGeneration(T5Config(decoder_start_token_id=0))
    t5_packing.enable(model)
    return model


def train_t5(model):
    """Take the gradient of two prompts of 256 tokens, with answers of 6."""
    model(torch.randint(2, 999, (2, 256)), labels=torch.randint(2, 999, (2, 6))).loss.backward()


@torch.no_grad()
def answer_t5(model):
    model.generate(torch.randint(2, 999, (4, 256)), min_new_tokens=6, max_new_tokens=6)


def onednn():
    model = t5_small()

    def train(backend):
        with arithmetic.using_backend(backend):
            train_t5(model)

    yield "t5-small, gradient", ratios(partial(train, "torch"), partial(train, "onednn"))


def reordered_attention():
    model = t5_small()

    def run(work, enabled):
        cross_attention.enable(model, enabled)
        work(model)

    yield "t5-small, gradient", ratios(partial(run, train_t5, False), partial(run, train_t5, True))
    model.eval()
    yield "t5-small, answers", ratios(partial(run, answer_t5, False), partial(run, answer_t5, True))


def first_token():
    model = AutoModelForSequenceClassification.from_config(MINILM)
    first_tokens.enable(model)
    model.bert.embeddings.requires_grad_(False)
    model.bert.encoder.layer[:4].requires_grad_(False)

    def logits(rows, needs_all):
        return model(
            **first_tokens.FirstTokens([range(11)] * rows, needs_all, model.device).inputs(model)
        ).logits

    def train(needs_all):
        for _ in range(4):
            logits(16, needs_all).sum().backward()

    yield "MiniLM, gradient of two layers", ratios(partial(train, True), partial(train, False))
    model.eval()
    with torch.no_grad():
        yield "MiniLM, answers", ratios(partial(logits, 64, True), partial(logits, 64, False))


def allocator():
    model = t5_small()

    def steps():
        for _ in range(2):
            train_t5(model)
            torch.cat([weights.grad.flatten() for weights in model.parameters()]).clone()
            model.zero_grad()

    def seconds(keeps_memory):
        with arithmetic.restoring_threads():
            if keeps_memory:
                arithmetic.prepare_process(threads=1)
                steps()
            return cpu_seconds(steps)

    yield "t5-small, a flat gradient and its copy", [seconds(False) / seconds(True) for _ in range(3)]


def mapped_weights():
    def resident_bytes(folder, loading):
        before = psutil.Process().memory_info().rss
        with loading():
            model = T5ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
        for weights in model.parameters():
            weights.max()
        return psutil.Process().memory_info().rss - before

    with TemporaryDirectory() as folder:
        t5_small().bfloat16().save_pretrained(folder)
        mapped = resident_bytes(folder, mapping_files)
        yield "t5-small stored in bf16, memory once loaded", [resident_bytes(folder, nullcontext) / mapped]


def collector():
    collecting, paused = IMPORT.format("nullcontext"), IMPORT.format("without_collection")
    yield "importing torch and transformers", [printed_by(collecting) / printed_by(paused) for _ in range(3)]


def short_spins():
    def measure():
        return [printed_by(TWO_THREADS) / printed_by(TWO_THREADS, worker_variables()) for _ in range(3)]

    yield "two threads, wall time", measure()
    with ExitStack() as stack:
        for _ in range(joblib.cpu_count()):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        yield "two threads, wall time beside a busy program for each core", measure()


def ray_shutdown():
    rays_own, ours = SHUTDOWN.format("ray.shutdown()"), SHUTDOWN.format("")
    yield "ending a private Ray, wall time", [printed_by(rays_own) / printed_by(ours) for _ in range(2)]


PARTS = {
    "onednn": onednn,
    "cross-attention": reordered_attention,
    "first-tokens": first_token,
    "allocator": allocator,
    "mapped-weights": mapped_weights,
    "collector": collector,
    "short-spins": short_spins,
    "ray-shutdown": ray_shutdown,
}


def main(names):
    torch.set_num_threads(1)
    quieten_libraries()
    print(f"{arithmetic.cpu_name()}, torch {torch.__version__}, load average {os.getloadavg()[0]:.0f}\n")
    print("| Hook | Work | Median | Range |\n|---|---|---:|---:|")
    for name in names or PARTS:
        for work, found in PARTS[name]():
            print(
                f"| {name} | {work} | {median(found):.2f} | {min(found):.2f}–{max(found):.2f} |", flush=True
            )


if __name__ == "__main__":
    main(sys.argv[1:])
