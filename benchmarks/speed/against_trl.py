"""Updates under `er` on real chats of mixed length, against TRL's `SFTTrainer`, on a CPU or a GPU.

Both sides take steps of 16 tokenised chats, of which ours are 8 errors and 8 replayed. The first update of
each side is not timed.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from multiprocessing import get_context
from operator import call
from tempfile import TemporaryDirectory

import torch
from huggingface_hub import constants
from transformers import AutoTokenizer, TrainerCallback

from benchmarks.speed.workloads import BATCH, SMOLLM, chats
from cluster.config import ClusterConfig, UpdateConfig
from cluster.local import local_rank
from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.training.trainer import TrainerSpec
from strategies import Episode, Example
from strategies.er import ER
from tests.support import tiny

LR, EPOCHS, LORA_RANK = 1e-5, 2, 8


def chat_rows(data, tokenizer, vocabulary=None):
    """Return the chats as examples. A random model with a smaller `vocabulary` gets the ids modulo that."""
    tokenizer, rows = AutoTokenizer.from_pretrained(tokenizer), []
    for *asked, reply in chats(data):
        prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
        answer = [*tokenizer(reply["content"], add_special_tokens=False)["input_ids"], tokenizer.eos_token_id]
        size = vocabulary or len(tokenizer)
        rows.append(Example(*(tuple(token % size for token in ids) for ids in (prompt, answer)), ()))
    return rows


def now(on_gpu):
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(model, rows, precision, has_lora, on_gpu, errors, updates):
    """Return the mean seconds of a step, with all else that an update does."""
    lora = {"rank": LORA_RANK if has_lora else None}
    task = tiny.task_of(model, precision=precision, lora=lora, max_input_tokens=512, max_answer_tokens=64)
    count = errors * (updates + 1)
    new, old = rows[:count], rows[count : 2 * count]
    spec = TrainerSpec(
        task,
        UpdateConfig(lr=LR, epochs=EPOCHS, batch_size=BATCH),
        ClusterConfig(pass_tokens=8192) if on_gpu else ClusterConfig(),
        seed=0,
        parts={"er": (ER, ER.Options(replay_size=errors))},
        upstream=old,
    )
    episodes = [Episode(n + 1, new[n * errors : (n + 1) * errors], []) for n in range(updates + 1)]
    with local_rank(torch.get_num_threads(), on_gpu) as ranks:
        start_training(ranks, spec)
        ranks.call(Rank.update, episodes[0])
        started = now(on_gpu)
        steps = sum(ranks.call(Rank.update, episode).steps for episode in episodes[1:])
        return (now(on_gpu) - started) / steps


def on_cpu(data, has_lora):
    """Yield the ratio for SmolLM2-135M in fp32, in updates of two steps. Each side has its own process."""
    given = SMOLLM, chat_rows(data, SMOLLM), "fp32", has_lora, False, BATCH, 2
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        own, theirs = pool.map(call, [partial(ours, *given), partial(trl, *given)])
    yield "times as fast as TRL", theirs / own
    yield "our seconds a step", own


def trl(model, rows, precision, has_lora, on_gpu, errors, updates, **settings):
    """Return the mean seconds of a step. What `settings` and the other arguments leave is TRL's default."""
    from datasets import Dataset, disable_progress_bars
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL would report each trainer.
    disable_progress_bars()
    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(now(on_gpu))

    examples = [
        {
            "input_ids": [*row.inputs, *row.targets],
            "completion_mask": [0] * len(row.inputs) + [1] * len(row.targets),
        }
        for row in rows[: 2 * errors * (updates + 1)]
    ]
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        config = SFTConfig(
            folder,
            per_device_train_batch_size=2 * BATCH,
            num_train_epochs=EPOCHS,
            learning_rate=LR,
            bf16=precision == "bf16",
            use_cpu=not on_gpu,
            completion_only_loss=True,
            save_strategy="no",
            disable_tqdm=True,
            model_init_kwargs={"dtype": torch.float32, "use_kernels": False},
            **settings,
        )
        adapters = LoraConfig(r=LORA_RANK, target_modules="all-linear") if has_lora else None
        dataset = Dataset.from_list(examples)
        SFTTrainer(str(model), config, train_dataset=dataset, peft_config=adapters, callbacks=[Clock]).train()
    timed = ends[len(ends) // (updates + 1) - 1 :]
    return (timed[-1] - timed[0]) / (len(timed) - 1)
