"""Logs of real texts, each with the true labels of queries that it lacks.

The defaults were chosen on those in `DEVELOPMENT`, and no result on those in `REPORTED` has changed any.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.deciding.advice import Habits
from benchmarks.deciding.classifiers import fine_tuned, predictions

ROWS = 3000


@dataclass(frozen=True)
class Log:
    """A log, and what only the benchmark knows of it."""

    rows: pd.DataFrame
    """`time` and `text`, with `label`, or else with `predicted`, `thumb` and `corrected`."""
    truth: pd.DataFrame
    """`text` and `label` of other queries: those that came next, or the dataset's test set."""
    model: Path | None = None
    """The classifier that wrote the log, if one did."""
    seed: pd.DataFrame | None = None
    """What that classifier was trained on, if its owner still has it."""

    @property
    def labelled(self) -> pd.DataFrame:
        """Every text whose label the owner has, oldest first."""
        rows = self.rows
        if "label" not in rows:
            rows = rows.assign(label=rows["corrected"].fillna(rows["predicted"].where(rows["thumb"] == "up")))
        return pd.concat([self.seed, rows.dropna(subset="label")[["text", "label"]]], ignore_index=True)


def stream(name: str, start: int, data: Path, _: Path) -> Log:
    """3,000 rows of a real stream. The first four fifths are the log, and the last is the truth."""
    table = pd.read_csv(data / f"streams/{name}.csv.gz", keep_default_na=False)[start:][:ROWS]
    return Log(table[: ROWS * 4 // 5], table[ROWS * 4 // 5 :])


def clinical_notes(data: Path, _: Path) -> Log:
    """The sections of MTS-Dialog's notes: few rows, long texts and skewed labels."""
    table = pd.read_csv(data / "mts_dialog/train.csv.gz")
    table = table.rename(columns={"section_text": "text", "section_header": "label"})[["text", "label"]]
    return Log(_with_times(table[:900]), table[900:])


def intents(dataset: str, data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the shuffled training set and the test set of `banking` or `clinc`."""
    if dataset == "banking":
        files = (data / f"banking77/{split}.csv.gz" for split in ("train", "test"))
        train, test = (pd.read_csv(file).rename(columns={"category": "label"}) for file in files)
    else:
        splits = json.loads(gzip.decompress((data / "clinc150/data_oos_plus.json.gz").read_bytes()))
        train, test = (pd.DataFrame(splits[split], columns=["text", "label"]) for split in ("train", "val"))
    return train.sample(frac=1, random_state=0), test


def sheet(dataset: str, data: Path, _: Path) -> Log:
    """A sheet of labelled tickets, in which 17 of the labels begin only half way through."""
    table, test = intents(dataset, data)
    is_late = table["label"].isin(table["label"].unique()[:17])
    first = table[~is_late].head(ROWS // 2)
    rest = table.drop(first.index).sample(ROWS // 2, random_state=0)
    return Log(_with_times(pd.concat([first, rest])), test)


def router(data: Path, cache: Path) -> Log:
    """A ready log of BANKING77's queries: 15 labels are new to its model, and 5% of its feedback is wrong."""
    seed = pd.read_csv(data / "router/seed.csv.gz")
    names = {"created_at": "time", "predicted_intent": "predicted", "corrected_intent": "corrected"}
    rows = pd.read_csv(data / "router/log.csv.gz").rename(columns=names).drop(columns="ticket_id")
    return Log(rows, intents("banking", data)[1], fine_tuned(seed, cache / "router"), seed)


def deployed(
    dataset: str, habits: Habits, data: Path, cache: Path, has_seed: bool = True, is_good: bool = False
) -> Log:
    """The log of a classifier that was trained here, with simulated feedback on its real replies.

    It learned 1,200 texts with four fifths of the labels or, if it `is_good`, 7,000 with all of them.
    """
    table, test = intents(dataset, data)
    traffic, rest = table[:ROWS], table[ROWS:]
    labels = table["label"].unique()
    seed = rest[:7000] if is_good else rest[rest["label"].isin(labels[len(labels) // 5 :])][:1200]
    model = fine_tuned(seed, cache / f"{dataset}-{len(seed)}")

    rng, replies = np.random.default_rng(0), pd.Series(predictions(model, traffic["text"]), traffic.index)
    is_mistaken = rng.random(ROWS) < habits.mistaken
    seems_right = (replies == traffic["label"]) != is_mistaken
    is_rated = rng.random(ROWS) < np.where(seems_right, habits.on_right, habits.on_wrong)
    is_corrected = is_rated & ~seems_right & (rng.random(ROWS) < habits.corrected)
    rows = traffic[["text"]].assign(
        predicted=replies,
        thumb=seems_right.map({True: "up", False: "down"}).where(is_rated),
        corrected=traffic["label"].mask(is_mistaken, rng.choice(labels, ROWS)).where(is_corrected),
    )
    return Log(_with_times(rows), test, model, seed if has_seed else None)


def _with_times(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(time=pd.date_range("2026-01-05", periods=len(table), freq="h"))


SPARSE, ONLY_CORRECTIONS = Habits(0.05, 0.2, 0.4), Habits(0, 0.5, 1)
MISTAKEN = Habits(0.3, 0.6, 0.5, mistaken=0.1)
Maker = Callable[[Path, Path], Log]
"""A function of the folder with the datasets, and of one to keep trained models in."""

DEVELOPMENT: dict[str, Maker] = {
    "reuters-first": partial(stream, "reuters", 0),
    "go-tools-first": partial(stream, "go-tools", 0),
    "reuters-middle": partial(stream, "reuters", ROWS),
    "reuters-last": partial(stream, "reuters", -ROWS),
    "go-tools-middle": partial(stream, "go-tools", ROWS),
    "go-tools-last": partial(stream, "go-tools", -ROWS),
    "router": router,
    "clinical-notes": clinical_notes,
    "clinc-sheet": partial(sheet, "clinc"),
    "clinc-thumbs": partial(deployed, "clinc", Habits()),
    "clinc-mistaken": partial(deployed, "clinc", MISTAKEN),
    "clinc-corrections-no-seed": partial(deployed, "clinc", ONLY_CORRECTIONS, has_seed=False),
    "clinc-good-no-seed": partial(deployed, "clinc", Habits(mistaken=0.05), has_seed=False, is_good=True),
}
REPORTED: dict[str, Maker] = {
    # The truth of these lies between the stretches that the development logs are tested on.
    "reuters-early": partial(stream, "reuters", 1200),
    "reuters-late": partial(stream, "reuters", 4800),
    "go-tools-early": partial(stream, "go-tools", 1200),
    "go-tools-late": partial(stream, "go-tools", 4800),
    "banking-sheet": partial(sheet, "banking"),
    "banking-thumbs": partial(deployed, "banking", Habits()),
    "banking-sparse": partial(deployed, "banking", SPARSE),
    "banking-corrections": partial(deployed, "banking", ONLY_CORRECTIONS),
    "banking-mistaken": partial(deployed, "banking", MISTAKEN),
    "banking-thumbs-no-seed": partial(deployed, "banking", Habits(), has_seed=False),
    "banking-good-mistaken": partial(deployed, "banking", MISTAKEN, is_good=True),
    "banking-good-no-seed": partial(deployed, "banking", Habits(), has_seed=False, is_good=True),
}
