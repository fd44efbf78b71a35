"""Invented corrections, in the words of the tiny models."""

from random import Random

import pandas as pd

from sim.tasks.qa import generated

WORDS = sorted(word for word in generated.vocabulary() if word.isalpha() and word.islower())


def corrections(count, changing=0, seed=0):
    """A table of `count` facts from 2020, of which the first `changing` change in 2021 and 2022."""
    rng, rows = Random(seed), []
    for number in range(count):
        subject, others = " ".join(rng.sample(WORDS, 3)), [" ".join(rng.sample(WORDS, 4)) for _ in range(6)]
        questions = {"question": f"where {subject}", "rephrased": [f"{subject} where", f"who {subject}"]}
        for year, answer in enumerate(rng.sample(WORDS, 3 if number < changing else 1), 2020):
            rows.append(
                questions | {"answer": answer, "unrelated": others, "time": f"{year}-03-{1 + number % 28:02}"}
            )
    return pd.DataFrame(rows)


def write_scenario(folder, model, table=None):
    """Write a file of corrections, and return the settings of a short run on it."""
    (corrections(12, 4) if table is None else table).to_json(
        folder / "facts.jsonl", orient="records", lines=True
    )
    return {
        "task": "facts",
        "model": {"name": str(model), "max_input_tokens": 32, "max_answer_tokens": 6, "dropout": 0.0},
        "data.facts": str(folder / "facts.jsonl"),
        "stream": {"episodes": 5, "size": 6},
        "update": {"lr": 0.03, "epochs": 3},
        "eval": {"size": 40, "every": 2},
        "params": {"memory": {"encoder": None, "relation": None}, "grace": {"steps": 30, "radius": 0.01}},
        "cluster": {"local": True, "threads": 1},
    }
