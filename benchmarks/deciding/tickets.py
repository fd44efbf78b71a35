"""Make a sheet of real support tickets, and check a classifier on tickets that the sheet lacks.

python -m benchmarks.deciding.tickets DATA tickets.csv    writes the sheet
python -m benchmarks.deciding.tickets DATA MODEL_FOLDER   prints the accuracy on BANKING77's test set
"""

import sys
from pathlib import Path

import pandas as pd
from transformers import pipeline

ROWS, LATE_LABELS = 3000, 17


def write_sheet(data, path):
    """BANKING77's queries and labels, with invented dates. Some labels begin only half way through."""
    table = pd.read_csv(data / "banking77/train.csv.gz").sample(frac=1, random_state=0)
    is_late = table["category"].isin(table["category"].unique()[:LATE_LABELS])
    first = table[~is_late].head(ROWS // 2)
    rest = table.drop(first.index).sample(ROWS // 2, random_state=0)
    sheet = pd.concat([first, rest]).rename(columns={"text": "Text", "category": "Category"})
    sheet.assign(Date=pd.date_range("2026-01-05", periods=ROWS, freq="h")).to_csv(path, index=False)


def accuracy(data, model):
    tests = pd.read_csv(data / "banking77/test.csv.gz")
    answers = pipeline("text-classification", str(model))(list(tests["text"]), batch_size=16)
    return (tests["category"] == [answer["label"] for answer in answers]).mean()


if __name__ == "__main__":
    data, path = map(Path, sys.argv[1:])
    if path.is_dir():
        print(f"{accuracy(data, path):.1%}")
    else:
        write_sheet(data, path)
