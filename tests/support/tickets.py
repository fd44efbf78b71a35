"""Invented tickets, each with a word that gives its label away, and tiny random models to sort them."""

from random import Random

import pandas as pd
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from sim.config.schema import Config, ModelConfig
from sim.resolve import components
from sim.tasks.qa.demo_model import word_tokenizer

WORDS = {"Billing": "invoice", "0": "login", "007": "refund", "NA": "parcel", "7": "broken", "": "weather"}
"""The word of each label. The last is out of scope."""
KNOWN, NEW = ["Billing", "0", "007"], ["NA", "7"]
FILLERS = [f"{first}{second}" for first in "bcdfg" for second in "aeiou"]
SHAPE = {"hidden_size": 18, "num_hidden_layers": 1, "num_attention_heads": 3, "intermediate_size": 17}
TOKENS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
SHAPES = {
    **dict.fromkeys(("bert", "roberta", "deberta-v2", "llama"), SHAPE),
    "modernbert": SHAPE | {"cls_token_id": 1, "sep_token_id": 1},
    "distilbert": {"dim": 18, "n_layers": 1, "n_heads": 3, "hidden_dim": 17},
    "gpt2": {"n_embd": 18, "n_layer": 1, "n_head": 3},
    "bart": {"d_model": 16, "decoder_start_token_id": 1}
    | {
        f"{side}_{size}": 2
        for side in ("encoder", "decoder")
        for size in ("layers", "attention_heads", "ffn_dim")
    },
}


def tickets(labels, count, seed=0):
    rng = Random(f"{labels}{seed}")
    chosen = [rng.choice(labels) for _ in range(count)]
    texts = [" ".join([WORDS[label], *rng.sample(FILLERS, rng.randint(3, 5))]) for label in chosen]
    return pd.DataFrame({"text": texts, "label": chosen})


def write_model(folder, family="bert", labels=None, **settings):
    """A classifier with these labels, or without any a bare model."""
    tokenizer = word_tokenizer([*WORDS.values(), *FILLERS])
    named = {"id2label": dict(enumerate(labels))} if labels else {}
    shape = SHAPES[family] | TOKENS | {"vocab_size": len(tokenizer), "initializer_range": 0.2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **shape | named | settings)
    (AutoModelForSequenceClassification if labels else AutoModel).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def classify_task(folder, max_labels=9, **settings):
    """The task, opened. `settings` are keys under `model`."""
    model = ModelConfig(name=str(folder), max_input_tokens=16, dropout=0.0, **settings)
    return components.task_of(
        Config(task="classify", model=model, classify={"max_labels": max_labels})
    ).opened()


def write_scenario(folder):
    """Write a bare encoder and data with two new domains, and return the settings of a short run on them."""
    data = {"known": tickets(KNOWN, 240), "other": tickets([""], 60)}
    data |= {"post": tickets(NEW[:1], 80), "repairs": tickets(NEW[1:], 80)}
    for name, table in data.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return {
        "task": "classify",
        "model": {"name": str(write_model(folder / "encoder")), "max_input_tokens": 16, "dropout": 0.0},
        "data.upstream": str(folder / "known.csv"),
        "data.evolving": str(folder / "other.csv"),
        "data.ood": [str(folder / "post.csv"), str(folder / "repairs.csv")],
        "stream": {"episodes": 6, "size": 12, "alpha": 0.5, "gamma": 0.25},
        "pretrain": {"lr": 0.01, "head_lr": 0.03, "epochs": 4, "batch_size": 16},
        "update": {"lr": 0.01, "head_lr": 0.1, "epochs": 3},
        "eval": {"size": 40, "every": 2, "interim_size": 12},
        "params": {"ewc": {"fisher_size": 4}, "mir": {"candidates": 16, "replay_size": 8}},
        "cluster": {"local": True, "threads": 1},
    }
