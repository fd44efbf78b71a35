"""The GPU's path against plain torch, on random models, with no Ray: make gpu-check

It first checks every strategy at each ZeRO stage and precision, and then compares speed and memory.
"""

import argparse
import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import joblib
import torch

from benchmarks.gpu import speed
from benchmarks.gpu.large_model import SIZES, random_rows, write_llama
from benchmarks.speed.workloads import SMOLLM
from cluster.local import local_rank, problem_here
from cluster.rank import Rank
from cluster.ranks import start_training, trained_weights
from cluster.training.engine import import_deepspeed
from sim.models.causal_batches import PackedBatch
from sim.models.packing import Packed
from strategies import Example
from tests.support import scenarios, tiny
from tests.support.parity import TOLERANCE, allowed, distance, expected
from tests.support.ranks import spec_of
from tests.support.reference import trainable

TOLERANCES = {"fp32": TOLERANCE, "bf16": 0.4}
"""As shares of the distance that training moved the weights."""
ATTENTION_TOLERANCE, LLAMA_TOLERANCE = 0.02, 0.1
RESPONDING = {"guarded": scenarios.GUARDED, **scenarios.RESPONDING}
MOST_PROCESSES = 8


def prepare(on_gpu):
    torch.set_num_threads(1)
    import_deepspeed(on_gpu)
    gc.freeze()  # DeepSpeed collects several times as each engine starts.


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


def gaps_of(models, on_gpu, name):
    """Return a strategy's gap to plain torch at each precision and stage."""
    scenario, wanted = scenarios.SCENARIOS[name], expected(models, name)
    moved, gaps = allowed(models, name) / TOLERANCE or 1, []
    with local_rank(1, on_gpu) as ranks:
        for precision in scenario.precisions:
            task = scenario.task(models, precision=precision)
            initial = {
                key: tensor.detach() for key, tensor in trainable(task.pretrained.load_model()).items()
            }
            for stage in scenario.stages:
                saving = dict.fromkeys(("offload_optimizer", "activation_checkpointing"), stage == 2)
                train(ranks, scenario, task, stage, **saving)
                weights = initial | {key: torch.tensor(array) for key, array in trained_weights(ranks)}
                gaps.append((precision, distance(weights, wanted) / moved))
    return gaps


def attention_gap(device, is_causal, shares, window):
    """Return how far attention over packed rows, and its gradient, are in bf16 from the CPU's in fp32."""
    rng = Random(0)
    rows = [tuple(rng.choices(range(2), k=rng.randint(1, 300))) for _ in range(12)]
    tokens = 1 + max(map(max, Packed(rows, is_causal, torch.device("cpu"), shares).places))
    given = [torch.randn(tokens, heads, 64).bfloat16() for heads in (4, 2, 2, 4)]

    def attended(device, dtype):
        packed = Packed(rows, is_causal, torch.device(device), shares)
        filling = (0, 0, 0, 0, 0, len(packed.tokens) - tokens)
        *states, slope = (torch.nn.functional.pad(part, filling).to(device, dtype) for part in given)
        states = [part.requires_grad_() for part in states]
        result = packed.attend(None, *states, window=window, dropout=0.0, scale=0.2)
        return [part[:tokens].cpu().float() for part in (result, *torch.autograd.grad(result, states, slope))]

    pairs = zip(attended(device, torch.bfloat16), attended("cpu", torch.float32), strict=True)
    return max(((found - wanted).norm() / wanted.norm()).item() for found, wanted in pairs)


def llama_gaps(models, on_gpu):
    """Return how far bf16 is from fp32 in a Llama whose heads, unlike the others', suit FlashAttention."""
    folder, found = write_llama("tiny", models / "llama"), {}
    rows = [
        Example((*range(30), *row.inputs[: 9 * n]), row.targets, ()) for n, row in enumerate(random_rows(6))
    ]
    with local_rank(1, on_gpu) as ranks:
        for precision in ("fp32", "bf16"):
            start_training(ranks, speed.finetuning(folder, rows, precision))
            learner = ranks.call(lambda rank: rank.trainer.learner)
            gradient, task = learner.gradient(rows), learner.task
            served = task.pretrained.load_to_serve(learner.device)
            batch = PackedBatch(served)
            with task.pretrained.inferring(served):
                for row, example in enumerate(rows):
                    batch.waiting.append((row, example.inputs))
                    batch.advance(dict.fromkeys(batch.rows, 7))
            found[precision] = gradient._shard, learner.hessian_product(rows, gradient)._shard, batch.logits
    return [
        ((ours - exact).norm() / exact.norm()).item() for exact, ours in zip(*found.values(), strict=True)
    ]


def verdicts(models, on_gpu, names):
    """Yield each check's name, what it found, and whether that passes."""
    count, spawn = min(MOST_PROCESSES, max(1, joblib.cpu_count() // 2)), get_context("spawn")
    # DeepSpeed fixes its device as it is imported, so the CPU's results come from another process.
    with (
        ProcessPoolExecutor(count, spawn, prepare, [on_gpu]) as pool,
        ProcessPoolExecutor(1, spawn, prepare, [False]) as cpu,
    ):
        on_cpu, found = (
            cpu.submit(responder_states, models, False),
            pool.submit(responder_states, models, on_gpu),
        )
        of_llama = pool.submit(llama_gaps, models, on_gpu)
        for name, gaps in zip(names, pool.map(partial(gaps_of, models, on_gpu), names), strict=True):
            cells = "  ".join(f"{precision} {gap:.0e}" for precision, gap in gaps)
            yield name, cells, all(gap <= TOLERANCES[precision] for precision, gap in gaps)
        for name, numbers in found.result().items():
            ours, wanted = torch.tensor(numbers), torch.tensor(on_cpu.result()[name])
            yield name, "against the CPU", ours.shape == wanted.shape and ours.allclose(wanted, 1e-2, 1e-2)
        for name, gap in zip(("gradient", "second derivative", "decoding"), of_llama.result(), strict=True):
            yield f"a Llama's {name}, against fp32", f"bf16 {gap:.0e}", gap <= LLAMA_TOLERANCE
    kinds = [(False, False, None), *product([True], (False, True), (None, 40))]
    gap = max(attention_gap("cuda" if on_gpu else "cpu", *kind) for kind in kinds)
    yield "attention without padding", f"bf16 {gap:.0e}", gap <= ATTENTION_TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="1B", help="the model whose speed is measured")
    parser.add_argument("--rows", type=int, default=16, help="rows of 256 tokens in a step")
    parser.add_argument("--data", help="a folder with personachat/, for real chats against TRL")
    parser.add_argument("--tokenizer", default=SMOLLM, help="the model whose tokenizer reads those chats")
    parser.add_argument(
        "--only", nargs="+", choices=scenarios.SCENARIOS, default=list(scenarios.SCENARIOS), metavar="NAME"
    )
    parser.add_argument("--cpu", action="store_true", help="try the check itself, without a GPU")
    given = parser.parse_args()
    if (on_gpu := not given.cpu) and (problem := problem_here()):
        sys.exit(f"There is no GPU to check: {problem}.")
    started, failures = time.perf_counter(), 0
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, torch {torch.__version__}")
    with TemporaryDirectory() as scratch:
        models = tiny.write_all(Path(scratch))
        print("Gap to plain torch in float64, as a share of the distance moved, at stages 1, 2 and 3")
        for name, found, passes in verdicts(models, on_gpu, given.only):
            print(f"{name:42} {found}{'' if passes else '  FAILED'}", flush=True)
            failures += not passes
        print(f"\nA Llama of {given.size} parameters", flush=True)
        folder = write_llama(given.size, models / "large")
        speed.print_table(folder, given.rows, on_gpu, given.data, given.tokenizer)
    print(f"{failures} failed, in {time.perf_counter() - started:.0f} s.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
