"""t5-small learns from real users' verdicts, round by round: python -m benchmarks.feedback.qa_rounds DATA OUT

The verdicts and the gold test set are those of "Continually Improving Extractive QA via Human Feedback".
No setting is tuned: the rate is the same for all rows, and each round is one epoch.
"""

import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import fmean

import pandas as pd

import sim
from benchmarks.feedback.results import is_saved, save, with_interval
from sim.metrics.builtin import METRICS
from sim.scorers.graded import F1
from sim.streams.builtin import Log
from sim.tasks.qa.task import QA
from strategies import Strategy

ABSTENTION, LOGGED_ABSTENTION = "unanswerable", "[Unanswerable given the paragraph below]"
ROUNDS, OLD_QUESTIONS = 9, 120
ROWS = {
    "thumbs-up alone": {"strategy": f"{__file__}:Liked"},
    "unlikelihood": {"strategy": "unlikelihood"},
    "kto": {"strategy": "kto", "params.kto.kl": False},  # Its estimate takes two more passes a row.
}


class Liked(Strategy):
    """Fine-tuning on every liked reply."""

    def select(self, episode, rows):
        return [*rows, *episode.successes]


class Rounds(Log):
    """An episode for each round of the deployment."""

    def draw(self):
        return [
            list(samples) for _, samples in groupby(self.pool.log, lambda sample: sample.id.split("-")[0])
        ]


class GoldF1(sim.Metric):
    """The mean F1 on the gold test set."""

    test_set = "gold"

    def compute(self, evaluation):
        return fmean(f1(outcome.answer.text, outcome.sample.answers) for outcome in evaluation.sets["gold"])


class WithGold(QA):
    """QA, with the gold test set beside a few questions of SQuAD."""

    metrics = (METRICS["ukr"], GoldF1)

    def build_pools(self, corpus, log):
        pools = super().build_pools(corpus, log)
        table = pd.read_json(Path(self.config.stream.log).with_name("gold.jsonl"), lines=True)
        gold = [
            replace(
                self.truncate_live(sim.Sample(row.question, row.context, kind="ood")), answers=(*row.answers,)
            )
            for row in table.itertuples()
        ]
        held_out = {**pools.held_out, "ukr": pools.held_out["ukr"][:OLD_QUESTIONS], "gold": gold}
        return replace(pools, held_out=held_out)


def f1(prediction, answers):
    return 100 * F1().score(prediction, answers)


def write_data(data, folder):
    """Write the log and the gold set. A vote for no answer counts as one of the three answers."""
    log = pd.read_json(data / "qa_feedback/log.jsonl.gz", lines=True, dtype=False)
    log["id"] = [f"{number}-{row}" for row, number in enumerate(log["round"])]
    log["reply"] = log["reply"].replace(LOGGED_ABSTENTION, ABSTENTION)
    log["rating"] = log["verdict"]
    log[["id", "question", "context", "reply", "rating"]].to_json(
        folder / "log.jsonl", orient="records", lines=True
    )
    gold = pd.read_json(data / "qa_feedback/test.jsonl.gz", lines=True, dtype=False)
    gold["answers"] = [[*row.answers, *[ABSTENTION][: row.no_answer_votes]] for row in gold.itertuples()]
    gold.sample(frac=1, random_state=0).to_json(folder / "gold.jsonl", orient="records", lines=True)
    return len(log)


def scores(run, column="prediction"):
    gold = run.held_out[run.held_out["set"] == "gold"]
    return pd.Series(map(f1, gold[column], gold["answers"]))


def main(data, out):
    out.mkdir(parents=True, exist_ok=True)
    queries = write_data(data, out)
    settings = {
        "task": f"{__file__}:WithGold",
        "model": {
            "name": "google-t5/t5-small",
            "dropout": 0.0,
            "precision": "auto",
            "train_embeddings": False,
        },
        "data": {"upstream": str(data / "squad1/dev-v1.1.json.gz"), "pool_size": 200},
        "stream": {
            "log": str(out / "log.jsonl"),
            "source": f"{__file__}:Rounds",
            "size": queries // ROUNDS + 1,
        },
        "update": {"lr": 2e-4, "epochs": 1, "batch_size": 8},
        "eval": {"size": 1000, "interim_size": 150, "every": 1, "frontier": False},
        "cluster": {"local": True, "threads": 1},
    }
    runs = {}
    for name, changes in ROWS.items():
        folder = out / name.replace(" ", "-")
        if is_saved("qa-final", row=name) and folder.exists():
            runs[name] = sim.load(folder)
            continue
        runs[name] = run = sim.simulate(settings=settings | changes, out=folder, resume=True)
        final, gold = scores(run), run.held_out[run.held_out["set"] == "gold"]
        figures = (
            with_interval("f1_before", scores(run, "initial_prediction"))
            | with_interval("f1", final)
            | with_interval("over_thumbs_up", final - scores(runs["thumbs-up alone"]))
            | {"abstains": 100 * gold["abstained"].mean(), "update_seconds": run.facts.seconds.update}
        )
        curve = run.metrics.merge(run.updates[["episode", "kl"]], how="left")
        save("qa-rounds", curve[["episode", "gold_f1", "ukr", "kl"]].to_dict("records"), row=name)
        save("qa-final", [figures], row=name)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
