"""How good the advice of `evolvesim compare --log` is, on logs whose truth is known.

python -m benchmarks.deciding.regret DATA [--work DIR] [--development] [--minutes N] [--logs A,B]

It runs the default command on each log, and tests the shipped model, every row's model and the obvious
alternatives on queries that the log lacks. Each log's result is added to a CSV file beside this one as it
comes, and a log that is there already is not run again. Then it prints the tables.
"""

import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from shutil import rmtree

import numpy as np
import pandas as pd

import sim
from benchmarks.deciding.classifiers import ENCODER, alternatives, probabilities
from benchmarks.deciding.logs import DEVELOPMENT, REPORTED, Log
from sim.config.schema import NO_BUDGET
from sim.models.exports import variant_in
from sim.results.comparison import Comparison
from sim.results.evidence.statistics import completed_rows

ALTERNATIVES = ["no update", "head", "tf-idf", "both", "both, recent"]
COLUMNS = {"predicted": "predicted_label", "corrected": "corrected_label"}
"""The names under which a log's columns are found without any setting."""


def compare(log: Log, folder: Path, minutes: float | None) -> tuple[Comparison, float]:
    """Run the command as a user would, and return its result and its seconds. Each row keeps its model."""
    rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    log.rows.rename(columns=COLUMNS).to_csv(folder / "log.csv", index=False)
    command = [Path(sys.executable).with_name("evolvesim"), "compare", "--log", folder / "log.csv"]
    command += [f"model.name={log.model or ENCODER}", "compare.keep_models=true", "--out", folder / "out"]
    if log.seed is not None:
        log.seed.to_csv(folder / "seed.csv", index=False)
        command.append(f"data.upstream={folder / 'seed.csv'}")
    if minutes:
        command.append(f"compare.minutes={minutes}")
    started = time.perf_counter()
    with (folder / "output.txt").open("w") as output:
        subprocess.run(command, stdout=output, stderr=output, check=True)
    return Comparison(folder / "out"), time.perf_counter() - started


def accuracy(labels, log: Log) -> float:
    return 100 * float(np.mean(np.asarray(labels) == log.truth["label"].to_numpy()))


def calibration_error(confidences: pd.Series, is_right: np.ndarray) -> float:
    """Return the mean gap in points between confidence and accuracy, in ten bins of equal size."""
    bins = np.array_split(np.argsort(confidences.to_numpy()), 10)
    return 100 * float(
        np.mean([abs(confidences.to_numpy()[rows].mean() - is_right[rows].mean()) for rows in bins])
    )


def measure(log: Log, folder: Path, minutes: float | None) -> dict:
    """Return one log's row of the results."""
    comparison, seconds = compare(log, folder, minutes)
    decision, texts = comparison.recommendation, log.truth["text"]
    answers = pd.DataFrame(
        {label: sim.Model(runs[0]).answers(texts) for label, runs in completed_rows(comparison.runs).items()}
    )
    is_right = answers.eq(log.truth["label"].to_numpy(), axis=0)
    by_row = dict(100 * is_right.mean())
    result = {"seconds": seconds, "advice": decision.strategy or decision.verdict.value}
    if comparison.ship and variant_in(comparison.ship.path / "model"):  # Only evolvesim loads it.
        result["ours"] = accuracy(sim.Model(comparison.ship).answers(texts), log)
    elif comparison.ship:
        found = probabilities(comparison.ship.path / "model", texts)
        labels = found.idxmax(axis=1).to_numpy()
        result["ours"] = accuracy(labels, log)
        result["calibration error"] = calibration_error(
            found.max(axis=1), labels == log.truth["label"].to_numpy()
        )
    else:
        result["ours"] = by_row["frozen"]

    row = decision.row
    is_clear = bool(
        decision.strategy and row.held_out.is_clear_gain and (not row.logged or row.logged.is_certain)
    )
    # The budget is for old skills: the labels that the first version had.
    known = probabilities(comparison.runs["frozen"][0].path / "model", ["a text"]).columns
    on_old, loss = 100 * is_right[log.truth["label"].isin(known).to_numpy()].mean(), row.loss
    return result | {
        "no update": by_row["frozen"] if log.model else np.nan,
        **{name: accuracy(labels, log) for name, labels in alternatives(log.labelled, list(texts))},
        "best row": max(by_row, key=by_row.get),
        "regret": max(by_row.values()) - by_row[decision.strategy or "frozen"],
        "true gain": by_row[row.label] - by_row["frozen"],
        "called clear": is_clear,
        "true loss": on_old["frozen"] - on_old[row.label],
        "called within budget": bool(decision.strategy and loss.high < decision.budget < NO_BUDGET),
    }


def show(results: pd.DataFrame) -> None:
    """Print each log's figures, and then what they come to."""
    best = results[ALTERNATIVES].max(axis=1)
    columns = ["advice", "ours", *ALTERNATIVES, "regret", "calibration error", "seconds"]
    print(results[columns].round(1).astype(object).fillna("").to_markdown(disable_numparse=True), end="\n\n")
    clear, within = results[results["called clear"]], results[results["called within budget"]]
    fewer = 100 * (1 - (100 - results["ours"]) / (100 - best))
    print(
        f"No worse than the best alternative on that log: {(results['ours'] >= best).sum()} of {len(results)}"
    )
    print(f"Points ahead of it: {(results['ours'] - best).mean():.1f}. Fewer errors: {fewer.mean():.1f}%")
    print(f"Advised row within a point of the best row: {(results['regret'] <= 1).sum()} of {len(results)}")
    print(f"A gain called clear that is none: {(clear['true gain'] <= 0).sum()} of {len(clear)}")
    print(
        f"A loss called within the budget that is over it: {(within['true loss'] > 3).sum()} of {len(within)}"
    )
    print(f"Seconds: median {results['seconds'].median():.0f}, most {results['seconds'].max():.0f}")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the datasets")
    parser.add_argument("--work", type=Path, default=Path("runs/regret"), help="for logs, runs and models")
    parser.add_argument(
        "--development", action="store_true", help="the logs that the defaults were chosen on"
    )
    parser.add_argument("--minutes", type=float, help="compare.minutes")
    parser.add_argument("--logs", help="only these, parted by commas")
    arguments = parser.parse_args()

    logs, work = DEVELOPMENT if arguments.development else REPORTED, arguments.work.absolute()
    name = "regret" + ("-development" if arguments.development else "")
    file = Path(__file__).with_name(
        name + (f"-{arguments.minutes:g}-minutes" if arguments.minutes else "") + ".csv"
    )
    results = pd.read_csv(file, index_col="log").to_dict("index") if file.exists() else {}
    for name in arguments.logs.split(",") if arguments.logs else logs:
        if name not in results:
            log = logs[name](arguments.data, work / "cache")
            results[name] = measure(log, work / "logs" / name, arguments.minutes)
            pd.DataFrame.from_dict(results, "index").round(2).to_csv(file, index_label="log")
    show(pd.read_csv(file, index_col="log"))


if __name__ == "__main__":
    main()
