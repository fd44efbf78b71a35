"""The episodes on which evolvesim and its rivals are timed."""

import gzip
import json
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from random import Random

from sim.tasks.dialogue.parlai import parlai_rows

BATCH = 8
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
INSTRUCTION = "You are chatting with a stranger. Stay in character, and reply in one short sentence."


@dataclass(frozen=True)
class Workload:
    """A stretch of a config's stream. Every side plays it from f_0."""

    kind: str
    config: str
    settings: dict
    first: int
    """The episode that it begins with."""
    round_size: int
    """The episodes that are timed together."""
    serve_size: int
    """The plain loop's batch when it answers."""
    most_errors: int | None = None
    """If given, an update takes only so many errors, and replays as many rows."""


def intents(data, **settings):
    return Workload("classifier", "intents", {"data.dir": data} | settings, 1, 8, serve_size=64)


def t5(data):
    settings = {"data.dir": data, "update": {"lr": 3e-4, "epochs": 4}, "model.max_input_tokens": 512}
    return Workload("seq2seq", "small", settings, 4, 1, BATCH, BATCH)


def chat(data, scratch, **settings):
    known, new = _write_chats(data, scratch)
    defaults = {
        "task": "generate",
        "scorer": "text",
        "data": {"upstream": [known], "ood": [new], "upstream_test": [], "evolving": []},
        "model.name": SMOLLM,
        "model.prompt": "{input}",
        "model.max_answer_tokens": 32,
        "update": {"lr": 5e-5, "epochs": 2},
    }
    return Workload("causal", "small", defaults | settings, 4, 1, 2 * BATCH, BATCH)


def chats(data):
    """Return real chats, each the start of another dialogue. Two share no more than the instruction."""
    rng, found = Random(0), []
    with gzip.open(Path(data, "personachat/valid_self_original.txt.gz"), "rt") as file:
        for _, rows in groupby((row for _, row in parlai_rows(file)), lambda row: row["conv_id"]):
            row = rng.choice(list(rows)[:4])
            texts = [f"{INSTRUCTION}{''.join(row['personality'])}", *row["history"], row["candidates"][-1]]
            roles = ["system", *["user", "assistant"] * (len(texts) // 2)]
            found.append([{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)])
    return found


def _write_chats(data, folder):
    lines = [json.dumps({"messages": turns}) + "\n" for turns in chats(data)]
    names = [str(folder / "known.jsonl"), str(folder / "new.jsonl")]
    for start, name in enumerate(names):
        Path(name).write_text("".join(lines[start::2]))
    return names
