import csv
import shutil

import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification

from sim.tasks.qa.demo_model import word_tokenizer
from tests.support.cluster import TINY
from tests.support.command import ROOT

LABELS = [
    *("billing/refund", "billing/invoice", "account/login", "account/delete"),
    *("shipping/late", "shipping/address"),
]


def tickets(name):
    with (ROOT / f"examples/tickets_{name}.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """Settings for the example's classifier, copied out of the checkout, with a tiny BERT as its f_0."""
    folder = tmp_path_factory.mktemp("classifier")
    file, known = shutil.copy(ROOT / "examples/my_task.py", folder), tickets("known")
    words = sorted(
        {word.strip(",:") for row in known + tickets("new") for word in row["text"].lower().split()}
    )
    tokenizer = word_tokenizer(words)
    torch.manual_seed(0)
    shape = {"hidden_size": 24, "intermediate_size": 25, "num_hidden_layers": 1, "num_attention_heads": 3}
    dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = BertForSequenceClassification(
        BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(LABELS)), **shape, **dropout)
    )
    batch = tokenizer([row["text"] for row in known], padding=True, return_tensors="pt")
    labels, optimizer = (
        torch.tensor([LABELS.index(row["label"]) for row in known]),
        torch.optim.Adam(model.parameters(), 0.01),
    )
    for _ in range(30):
        optimizer.zero_grad()
        model(batch["input_ids"], batch["attention_mask"], labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    return {
        "task": f"{file}:Tickets",
        "scorer": f"{file}:SameTeam",
        "metrics": [f"{file}:Regressions"],
        "model.name": str(folder / "model"),
        "data.upstream": str(ROOT / "examples/tickets_known.csv"),
        "data.ood": str(ROOT / "examples/tickets_new.csv"),
        "update.lr": 0.01,
        "cluster.local": True,
        "cluster.threads": 1,
    }


@pytest.fixture(scope="session")
def tiny_qa(models):
    """Settings for a short local run of question answering."""
    short = {"stream.episodes": 4, "stream.size": 8, "stream.alpha": 0.3, "update.epochs": 1, "eval.size": 8}
    local = {"cluster.local": True, "cluster.threads": 1, "model.name": str(models / "t5"), "update.lr": 0.01}
    return dict(setting.split("=") for setting in TINY) | short | local
