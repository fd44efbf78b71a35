"""The GPU's path against plain torch, on random models, with no Ray and no download: make gpu-check

It first checks every strategy at each ZeRO stage and precision, and then compares speed and memory.
"""

import argparse
import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from transformers import AutoModelForCausalLM

from benchmarks.gpu.large_model import ANSWER, PROMPT, SIZES, random_rows, write_llama
from cluster.config import ClusterConfig, UpdateConfig
from cluster.errors import MemoryFullError
from cluster.local import local_rank, problem_here
from cluster.rank import Rank
from cluster.ranks import start_training, trained_weights
from cluster.training.engine import import_deepspeed
from cluster.training.trainer import TrainerSpec
from strategies import Episode, Options
from strategies.finetune import Finetune
from tests.support import scenarios, tiny
from tests.support.parity import TOLERANCE, allowed, distance, expected
from tests.support.ranks import spec_of
from tests.support.reference import trainable

TOLERANCES = {"fp32": TOLERANCE, "bf16": 0.4}
"""As shares of the distance that training moved the weights. On an H200, bf16 gives up to 0.1."""
RESPONDING = {"guarded": scenarios.GUARDED, **scenarios.RESPONDING}
STEPS = 6


def train(ranks, scenario, task, stage, **cluster):
    start_training(ranks, spec_of(scenario, task, stage, **cluster))
    for episode in scenarios.episodes(task):
        ranks.call(Rank.update, episode)


def responder_states(models, on_gpu):
    """The floating-point numbers of each responder, whose CPU versions the tests hold to plain torch."""
    found = {}
    with local_rank(1, on_gpu) as ranks:
        for name, scenario in RESPONDING.items():
            train(ranks, scenario, scenario.task(models), 2)
            ((_, state),) = ranks.call(Rank.responders)
            numbers = [
                tensor.flatten().double() for tensor in state.tensors.values() if tensor.is_floating_point()
            ]
            found[name] = torch.cat([*numbers, torch.tensor([state.tree.get("threshold", 0.0)])]).numpy()
    return found


def check(models, on_gpu, names):
    """Print each strategy's gaps to plain torch, and return how many are too wide."""
    failures = 0
    print("Gap to plain torch in float64, as a share of the distance moved, at stages 1, 2 and 3")
    with local_rank(1, on_gpu) as ranks:
        for name in names:
            scenario, wanted = scenarios.SCENARIOS[name], expected(models, name)
            moved, cells = allowed(models, name) / TOLERANCE or 1, []
            for precision in scenario.precisions:
                task, tolerance = scenario.task(models, precision=precision), TOLERANCES[precision]
                initial = {
                    key: tensor.detach() for key, tensor in trainable(task.pretrained.load_model()).items()
                }
                for stage in scenario.stages:
                    saving = dict.fromkeys(("offload_optimizer", "activation_checkpointing"), stage == 2)
                    train(ranks, scenario, task, stage, **saving)
                    weights = initial | {key: torch.tensor(array) for key, array in trained_weights(ranks)}
                    gap = distance(weights, wanted) / moved
                    failures += not gap <= tolerance
                    cells.append(f"{precision} {gap:.0e}{' FAILED' * (not gap <= tolerance)}")
            print(f"{name:42} {'  '.join(cells)}", flush=True)
    return failures


def check_responders(models, on_gpu, on_cpu):
    failures = 0
    for name, found in responder_states(models, on_gpu).items():
        is_close = found.shape == on_cpu[name].shape and torch.allclose(
            torch.tensor(found), torch.tensor(on_cpu[name]), 1e-2, 1e-2
        )
        failures += not is_close
        print(f"{name:42} {'as on the CPU' if is_close else 'FAILED: not as on the CPU'}", flush=True)
    return failures


def timed(step, on_gpu):
    """The median seconds of a step after the first, and the GPU's peak bytes since the last call."""
    seconds = []
    for _ in range(STEPS):
        started = time.perf_counter()
        step()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return median(seconds[1:]), torch.cuda.max_memory_allocated() if on_gpu else float("nan")


def plain_loop(folder, rows, precision, on_gpu):
    device = "cuda" if on_gpu else "cpu"
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step():
        tokens = torch.tensor([row.inputs + row.targets for row in rows], device=device)
        labels = torch.cat([torch.full_like(tokens[:, :PROMPT], -100), tokens[:, PROMPT:]], dim=1)
        with torch.autocast(device, torch.bfloat16, precision == "bf16"):
            loss = model(tokens, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return timed(step, on_gpu)


def own_loop(folder, rows, precision, on_gpu, **settings):
    task = tiny.task_of(folder, precision=precision, max_input_tokens=PROMPT, max_answer_tokens=ANSWER)
    update, cluster = (
        UpdateConfig(lr=1e-5, epochs=2, batch_size=len(rows)),
        ClusterConfig(pass_tokens=8192, **settings),
    )
    with local_rank(torch.get_num_threads(), on_gpu) as ranks:
        start_training(ranks, TrainerSpec(task, update, cluster, 0, {"finetune": (Finetune, Options())}))
        seconds, peak = timed(lambda: ranks.call(Rank.update, Episode(1, rows, [])), on_gpu)
    return seconds / update.epochs, peak


def compare(folder, rows, on_gpu):
    cases = [
        ("fp32", {}),
        *(("bf16", {"zero_stage": stage}) for stage in (1, 2, 3)),
        ("bf16", {"offload_optimizer": True}),
    ]
    plain = {}

    def afresh(loop, precision, **settings):
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        return loop(folder, rows, precision, on_gpu, **settings)

    for precision, settings in cases:
        try:
            plain_seconds, plain_peak = plain[precision] = plain.get(precision) or afresh(
                plain_loop, precision
            )
            seconds, peak = afresh(own_loop, precision, **settings)
        except (torch.OutOfMemoryError, MemoryFullError):
            print(f"{precision} {settings}: out of memory. Choose a smaller --size.")
            continue
        print(
            f"{precision} {settings or ''}: {seconds:.3f} s a step, "
            + f"{plain_seconds / seconds:.2f} times as fast as the plain loop"
            + f"; {peak / 2**30:.1f} GiB, {peak / plain_peak:.2f} times its peak" * on_gpu,
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="1B", help="the model whose speed is measured")
    parser.add_argument("--rows", type=int, default=16, help="rows of 256 tokens in a step")
    parser.add_argument(
        "--only", nargs="+", choices=scenarios.SCENARIOS, default=scenarios.SCENARIOS, metavar="NAME"
    )
    parser.add_argument("--cpu", action="store_true", help="try the check itself, without a GPU")
    given = parser.parse_args()
    if (on_gpu := not given.cpu) and (problem := problem_here()):
        sys.exit(f"There is no GPU to check: {problem}.")
    started, threads = time.perf_counter(), torch.get_num_threads()
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, torch {torch.__version__}")
    import_deepspeed(on_gpu)
    gc.freeze()  # DeepSpeed collects several times as each engine starts.
    # DeepSpeed fixes its device as it is imported, so the CPU's results come from another process.
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as other:
        torch.set_num_threads(1)
        models = tiny.write_all(Path(scratch))
        on_cpu = other.submit(responder_states, models, False)
        failures = check(models, on_gpu, given.only) + check_responders(models, on_gpu, on_cpu.result())
        torch.set_num_threads(threads)
        print(f"Fine-tuning a Llama of {given.size} weights on {given.rows} rows of {PROMPT + ANSWER} tokens")
        compare(write_llama(given.size, models / "large"), random_rows(given.rows), on_gpu)
    print(f"{failures} failed, in {time.perf_counter() - started:.0f} s.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
