"""Tiny random models, and examples for them."""

import torch
from transformers import BartConfig, BartForConditionalGeneration

from sim.config.schema import ModelConfig
from sim.data import generated
from sim.tasks.demo_model import word_tokenizer, write_untrained
from sim.tasks.opening import open_task

# Odd sizes, so that tensors do not divide evenly among ranks.
T5_SHAPE = {"d_model": 15, "d_kv": 5, "d_ff": 17, "num_layers": 1, "num_heads": 3, "dropout_rate": 0.0}
LIMITS = {"max_input_tokens": 64, "max_answer_tokens": 6}


def write_t5(folder):
    write_untrained(ModelConfig(name="demo"), folder, T5_SHAPE)
    # On a wholly random model all gradients agree, and no rule about conflict would ever act.
    task = task_of(folder)
    model, rows = task.load_model(), examples(task, "upstream_test", 24) + examples(task, "evolving", 40)[20:]
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(25):
        optimizer.zero_grad()
        torch.cat([output.token_losses for output in task.outputs(model, rows, 0.0)]).mean().backward()
        optimizer.step()
    task.save_model(model, folder)
    return folder


def write_bart(folder):
    tokenizer = word_tokenizer([*generated.vocabulary(), "question", "context", ":", "unanswerable"])
    sizes = {"layers": 1, "attention_heads": 3, "ffn_dim": 17}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1, "decoder_start_token_id": 1}
    config = BartConfig(
        vocab_size=len(tokenizer),
        d_model=15,
        max_position_embeddings=65,
        dropout=0.0,
        init_std=0.3,
        **sides,
        **tokens,
    )
    torch.manual_seed(0)
    BartForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def task_of(folder, **settings):
    return open_task(ModelConfig(name=str(folder), **LIMITS | settings))


def examples(task, source, count):
    """Inputs and targets of uneven length."""
    return [
        task.example(
            record.question,
            record.context + " ada keeps cats." * (index % 3),
            [answer + " tea" * (index % 3) for answer in record.answers],
        )
        for index, record in enumerate(generated.records(source)[:count])
    ]
