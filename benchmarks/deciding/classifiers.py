"""The classifiers that an engineer would train by hand, with transformers and scikit-learn."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, MOST_TOKENS = 32, 256


def fine_tuned(table: pd.DataFrame, folder: Path) -> Path:
    """Train all of MiniLM and a new head on `text` and `label` for four epochs, unless `folder` has that."""
    if (folder / "tokenizer.json").exists():
        return folder
    torch.manual_seed(0)
    targets, labels = pd.factorize(table["label"])
    tokenizer, texts = AutoTokenizer.from_pretrained(ENCODER), table["text"].to_numpy()
    model = AutoModelForSequenceClassification.from_pretrained(ENCODER, id2label=dict(enumerate(labels)))
    groups = [{"params": model.bert.parameters()}, {"params": model.classifier.parameters(), "lr": 1e-2}]
    optimizer = torch.optim.AdamW(groups, lr=1e-4, fused=True)
    model.train()
    for _ in range(4):
        for rows in torch.randperm(len(texts)).split(BATCH):
            batch = _tokenized(tokenizer, texts[rows.tolist()])
            model(**batch, labels=torch.tensor(targets)[rows]).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def probabilities(folder: Path, texts: Sequence[str]) -> pd.DataFrame:
    """Return what a stored classifier gives each text, with a column for each label."""
    model = AutoModelForSequenceClassification.from_pretrained(folder, trust_remote_code=True)
    found = _in_batches(folder, texts, lambda batch: model(**batch).logits.softmax(1))
    return pd.DataFrame(found, columns=[model.config.id2label[row] for row in range(found.shape[1])])


def predictions(folder: Path, texts: Sequence[str]) -> np.ndarray:
    """Return a stored classifier's label for each text."""
    return probabilities(folder, texts).idxmax(axis=1).to_numpy()


def alternatives(table: pd.DataFrame, texts: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Fit four linear classifiers on `text` and `label`, and yield each one's name and labels for `texts`."""
    labels, known = table["label"], len(table)
    every = [*table["text"], *texts]
    embeddings = _embeddings(every)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    ngrams = make_union(words, characters).fit(table["text"]).transform(every)
    both = sparse.hstack([1.5 * embeddings, ngrams], format="csr")
    recency = 0.5 ** (4 * np.arange(known)[::-1] / known)
    for name, classifier, features, weights in (
        ("head", LogisticRegression(C=20, max_iter=1000), embeddings, None),
        ("tf-idf", LinearSVC(C=0.5), ngrams, None),
        ("both", LinearSVC(C=0.5), both, None),
        ("both, recent", LinearSVC(C=0.5), both, recency),
    ):
        yield name, classifier.fit(features[:known], labels, weights).predict(features[known:])


def _embeddings(texts: Sequence[str]) -> np.ndarray:
    model = AutoModel.from_pretrained(ENCODER)

    def mean_pooled(batch):
        states = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        return torch.nn.functional.normalize(states.sum(1))

    return _in_batches(ENCODER, texts, mean_pooled)


def _in_batches(name, texts, compute) -> np.ndarray:
    tokenizer, texts = AutoTokenizer.from_pretrained(name, trust_remote_code=True), list(texts)
    order = torch.tensor([len(text) for text in texts]).argsort()
    with torch.no_grad():
        found = [compute(_tokenized(tokenizer, [texts[row] for row in rows])) for rows in order.split(BATCH)]
    return torch.cat(found)[order.argsort()].numpy()


def _tokenized(tokenizer, texts):
    limit = min(MOST_TOKENS, tokenizer.model_max_length)
    return tokenizer(list(texts), padding=True, truncation=True, max_length=limit, return_tensors="pt")
