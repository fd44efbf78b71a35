"""What a review sheet's labels are worth, against random ones: python -m benchmarks.feedback.review DATA

The log is a router's, on BANKING77. A reviewer gives the true label of each listed query. A logistic head on
frozen MiniLM then learns from the router's seed data and all known labels, and meets BANKING77's test file.
"""

import sys
from functools import cache
from pathlib import Path
from random import Random

import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.feedback.results import save, with_interval
from sim.models.sentences import sentence_encoder
from sim.workflows.inspection import open_log
from sim.workflows.review.choosing import choose
from strategies.matching.names import ENCODER

SEEDS, COUNTS = range(5), (100, 200)


def main(data):
    embed = sentence_encoder(ENCODER, "encoder").embeddings
    log = [
        entry.sample
        for _, entry in open_log(data / "router/log.csv.gz", ["data.columns.id=ticket_id"]).entries()
    ]
    truth = dict(pd.read_csv(data / "router/truth.csv.gz", dtype=str).to_numpy())
    seed, test = (
        pd.read_csv(data / name).to_numpy() for name in ("router/seed.csv.gz", "banking77/test.csv.gz")
    )

    def accuracy(reviewed):
        labels = dict(seed) | {sample.question: sample.answers[0] for sample in log if sample.answers}
        labels |= {sample.question: truth[sample.id] for sample in reviewed}
        head = LogisticRegression(C=20, max_iter=300).fit(embed(list(labels)), list(labels.values()))
        return 100 * head.score(embed(list(test[:, 0])), test[:, 1])

    @cache
    def at_random(count):
        """The obvious alternative: random queries among those whose label is not known."""
        unlabelled = [sample for sample in log if not sample.judged]
        return [accuracy(Random(number).sample(unlabelled, count)) for number in SEEDS]

    def is_mistaken(sample):
        return (
            truth[sample.id] not in sample.answers if sample.judged else sample.rejected == truth[sample.id]
        )

    with_feedback = [sample for sample in log if sample.judged or sample.rejected]
    mistaken = 100 * sum(map(is_mistaken, with_feedback)) / len(with_feedback)
    rows = [{"labels": 0, "way": "none", "accuracy": accuracy([]), "mistaken": mistaken}]
    for count in COUNTS:
        sheets = [choose(log, count, embed, number) for number in SEEDS]
        suspects = [sample for sheet in sheets for sample, reason in sheet if reason == "likely mistake"]
        found = with_interval("accuracy", [accuracy([sample for sample, _ in sheet]) for sheet in sheets])
        found |= {
            "suspects": len(suspects) / len(SEEDS),
            "mistaken": 100 * pd.Series(map(is_mistaken, suspects)).mean(),
        }
        rows.append({"labels": count, "way": "review"} | found)
    for count in sorted({factor * count for count in COUNTS for factor in (1, 2)}):
        rows.append({"labels": count, "way": "random"} | with_interval("accuracy", at_random(count)))
    save("review", rows, log="router")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
