"""A large model's step, and its release, each against the obvious alternative."""

import gc
from functools import partial
from statistics import median

import torch
from tabulate import tabulate
from transformers import AutoModelForCausalLM

from benchmarks.gpu.large_model import ANSWER, PROMPT, VOCABULARY, random_rows
from benchmarks.speed import against_trl
from benchmarks.speed.against_trl import now
from cluster.config import ClusterConfig, UpdateConfig
from cluster.errors import MemoryFullError
from cluster.local import local_rank
from cluster.rank import Rank
from cluster.ranks import borrowed_weights, start_training, trained_weights
from cluster.training.engine import import_deepspeed
from cluster.training.trainer import TrainerSpec
from sim.runtime.versions.version import Version
from strategies import Episode, Options
from strategies.finetune import Finetune
from tests.support import tiny

WARM_UP, ROUNDS, STEPS = 2, 5, 8
LR = 1e-5
OFFLOAD = {"stage": 2, "offload_optimizer": {"device": "cpu", "pin_memory": True}}


def timed(work, on_gpu, warm_up=WARM_UP, rounds=ROUNDS):
    """Return the median seconds of `work`, once it is warm."""
    seconds = []
    for _ in range(warm_up + rounds):
        started = now(on_gpu)
        work()
        seconds.append(now(on_gpu) - started)
    return median(seconds[warm_up:])


def loss_of(model, rows, device):
    tokens = torch.tensor([row.inputs + row.targets for row in rows], device=device)
    labels = torch.cat([torch.full_like(tokens[:, :PROMPT], -100), tokens[:, PROMPT:]], dim=1)
    return model(tokens, labels=labels, use_cache=False).loss


def load(folder):
    torch.backends.cuda.enable_cudnn_sdp(True)  # Torch's default, which a rank has changed for the process.
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False).train()


def plain_step(model, optimizer, rows, precision):
    device = model.device.type
    with torch.autocast(device, torch.bfloat16, precision == "bf16"):
        loss = loss_of(model, rows, device)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
    optimizer.zero_grad()


def plain_loop(folder, rows, on_gpu, precision):
    model = load(folder).to("cuda" if on_gpu else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), LR, fused=True)
    return timed(partial(plain_step, model, optimizer, rows, precision), on_gpu)


def deepspeed_loop(folder, rows, on_gpu, **zero):
    """DeepSpeed's own loop in bf16, with its defaults. To offload, it compiles its Adam for the CPU."""
    deepspeed, model = import_deepspeed(on_gpu), load(folder)
    config = {
        "train_micro_batch_size_per_gpu": len(rows),
        "bf16": {"enabled": True},
        "gradient_clipping": 1.0,
        "zero_optimization": zero,
    }
    if "offload_optimizer" in zero:
        optimizer = deepspeed.ops.adam.DeepSpeedCPUAdam(model.parameters(), LR)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), LR, fused=True)
    with local_rank(torch.get_num_threads(), on_gpu):
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

        def step():
            engine.backward(loss_of(engine, rows, engine.device))
            engine.step()

        try:
            return timed(step, on_gpu)
        finally:
            engine.destroy()
            torch.nn.functional.linear = torch._C._nn.linear  # Stage 3 put its own there.


def finetuning(folder, rows, precision, steps=STEPS, **settings):
    task = tiny.task_of(folder, precision=precision, max_input_tokens=PROMPT, max_answer_tokens=ANSWER)
    update = UpdateConfig(lr=LR, epochs=steps, batch_size=len(rows))
    cluster = ClusterConfig(pass_tokens=8192, **settings)
    return TrainerSpec(task, update, cluster, 0, {"finetune": (Finetune, Options())})


def own_loop(folder, rows, on_gpu, precision="bf16", **settings):
    """Return the seconds of an update, with its checks and diagnostics, over its number of steps."""
    spec = finetuning(folder, rows, precision, **settings)
    with local_rank(torch.get_num_threads(), on_gpu) as ranks:
        start_training(ranks, spec)
        seconds = timed(lambda: ranks.call(Rank.update, Episode(1, rows, [])), on_gpu, warm_up=1, rounds=3)
    return seconds / spec.update.epochs


def release(folder, rows, on_gpu, weights_of):
    """Return the seconds from the end of an update to a version that can answer."""
    spec = finetuning(folder, rows, "bf16")
    with local_rank(torch.get_num_threads(), on_gpu) as ranks:
        start_training(ranks, spec)
        live = Version.initial(spec.task, "cuda" if on_gpu else "cpu", spec.cluster.serve_tokens)
        return timed(lambda: live.successor(weights_of(ranks), []), on_gpu, warm_up=1, rounds=3)


def comparisons(folder, count, on_gpu, data, tokenizer):
    """Yield what is timed and by which function, and then the same of the alternative."""
    given = folder, random_rows(count), on_gpu
    own, theirs = partial(own_loop, *given), partial(deepspeed_loop, *given)
    plain = {precision: partial(plain_loop, *given, precision) for precision in ("fp32", "bf16")}
    yield "Dense, fp32", partial(own, "fp32"), "a plain loop", plain["fp32"]
    yield "Dense, bf16", own, "a plain loop", plain["bf16"]
    yield "Dense, bf16, updates of two steps", partial(own, steps=2), "a plain loop", plain["bf16"]
    yield "Dense, bf16", own, "DeepSpeed's stage 2", partial(theirs, stage=2)
    yield "Dense, stage 1", partial(own, zero_stage=1), "a plain loop", plain["bf16"]
    yield "Dense, stage 3", partial(own, zero_stage=3), "DeepSpeed's stage 3", partial(theirs, stage=3)
    offloading = partial(own, offload_optimizer=True)
    yield "Dense, offload", offloading, "DeepSpeed's offload", partial(theirs, **OFFLOAD)
    handing_over = partial(release, *given, borrowed_weights)
    yield "A release", handing_over, "one through main memory", partial(release, *given, trained_weights)
    if data:
        rows = against_trl.chat_rows(data, tokenizer, VOCABULARY)
        for name, has_lora in (("Chats, all weights", False), ("Chats, LoRA", True)):
            chats = folder, rows, "bf16", has_lora, on_gpu, 32, 4
            ours, trl = partial(against_trl.ours, *chats), partial(against_trl.trl, *chats)
            yield name, ours, "TRL's defaults", trl
            yield name, ours, "TRL without checkpointing", partial(trl, gradient_checkpointing=False)


def print_table(folder, count, on_gpu, data, tokenizer):
    import_deepspeed(on_gpu)
    results, table = {}, []

    def measured(function):
        """Return its seconds and its peak in GiB."""
        if function not in results:
            gc.collect()
            if on_gpu:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated() if on_gpu else 0  # An earlier library may have left some.
            seconds = function()
            peak = torch.cuda.max_memory_allocated() - before if on_gpu else float("nan")
            results[function] = seconds, peak / 2**30
        return results[function]

    for name, ours, against, theirs in comparisons(folder, count, on_gpu, data, tokenizer):
        try:
            (seconds, peak), (their_seconds, their_peak) = measured(ours), measured(theirs)
        except (torch.OutOfMemoryError, MemoryFullError):
            print(f"{name}: out of memory. Choose a smaller --size.", flush=True)
        except (ImportError, RuntimeError) as error:  # TRL or a compiler may be missing.
            print(f"{name}, against {against}: not measured. {str(error)[:300]}", flush=True)
        else:
            table.append((name, against, seconds, their_seconds, their_seconds / seconds, peak, their_peak))
            print(f"  {name}: {seconds:.3f} s, and {their_seconds:.3f} s for {against}", flush=True)
    header = ["", "Against", "Seconds", "Its seconds", "Times as fast", "Peak GiB", "Its peak"]
    print(tabulate(table, header, "github", floatfmt=("", "", ".3f", ".3f", ".2f", ".1f", ".1f")))
