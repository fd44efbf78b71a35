"""What was learned, what was forgotten and what it cost, in plain words."""

from collections.abc import Iterator

import pandas as pd

from sim.core.wording import capitalised, counted, duration, figure
from sim.metrics.scorecard import MetricDefinition, Scorecard
from sim.report.subject import Subject
from sim.results.costs import costs_in_words
from sim.results.display import CLEAR_VERDICTS
from sim.results.run import Run

Findings = dict[str, list[str]]
"""Sentences by heading."""


def findings(subject: Subject) -> Findings:
    """Return what the completed runs show."""
    if not any(run.completed for run in subject.runs):
        return {}
    if len(subject.runs) == 1:
        (run,) = subject.runs
        return {"Learned": list(_learned(run)), "Forgotten": list(_forgotten(run)), "Cost": list(_cost(run))}
    return _overall(subject) | _of_rows(subject) | _against_baseline(subject.differences, subject.card)


def _value(card: Scorecard, metric: MetricDefinition, value: float) -> str:
    return card.reading(metric.key, value) + ("%" if metric.is_percentage else f" {metric.unit}".rstrip())


def _change(run: Run, metric: MetricDefinition) -> Iterator[str]:
    before, after = (run.summary[moment][metric.key] for moment in ("initial", "final"))
    if before is not None and after is not None:
        size = run.summary["test_sizes"].get(metric.test_set)
        first, last = (_value(run.scorecard, metric, value) for value in (before, after))
        change = f"stayed at {last}" if first == last else f"went from {first} to {last}"
        yield f"{capitalised(metric.title)} {change}" + (f", on {size:,} test samples." if size else ".")


def _learned(run: Run) -> Iterator[str]:
    if len(run.queries):
        judged = run.queries["correct"].dropna().astype(bool)
        unjudged = len(run.queries) - len(judged)
        others = f", and served {unjudged:,} more that could not be judged" * bool(unjudged)
        queries = counted(len(judged), "live query", "live queries")
        yield f"It got {(~judged).sum():,} of {queries} wrong{others}."
    if (fixed := run.summary["mean"].get("efr")) is not None:
        yield f"On average, an update fixed {figure(fixed)}% of the errors that led to it."
    for metric in run.scorecard.learning:
        yield from _change(run, metric)


def _forgotten(run: Run) -> Iterator[str]:
    kept = run.scorecard.kept
    if not (change := list(_change(run, kept))):
        yield "There was no upstream data to tell by."
        return
    yield from change
    tests = run.held_out.reindex(columns=["set", "initial_correct", "correct"])
    if len(known := tests[tests["set"].eq(kept.test_set) & tests["initial_correct"].eq(True)]):
        yield f"It has lost {known['correct'].eq(False).sum()} of the {len(known)} that it used to get right."


def _cost(run: Run) -> Iterator[str]:
    summary = run.summary
    yield from costs_in_words(run)
    if summary["zero_stage"]:
        yield (
            f"It trained for {duration(summary['seconds']['update'])} "
            f"on {counted(summary['world_size'], 'rank')} "
            f"({summary['device'].upper()}, ZeRO stage {summary['zero_stage']})."
        )


def _updated_only_at_the_end(run: Run) -> bool:
    return len(run.updates) == 1 and 1 < run.updates["episode"].iloc[0] == run.config["stream"]["episodes"]


def _overall(subject: Subject) -> Findings:
    """Rank the rows by their last accuracy, with every source counted alike, old and new."""
    curves = {
        label: pd.concat(tables).groupby("episode")["accuracy"].mean()
        for label, runs in subject.rows.items()
        if (tables := [run.sources for run in runs if run.completed and len(run.sources)])
    }
    if not (curves and subject.baseline and subject.card.serves):
        return {}
    ranked = sorted(curves, key=lambda label: -curves[label].iloc[-1])
    listed = ", ".join(f"{label} {figure(curves[label].iloc[-1])}%" for label in ranked)
    first = figure(curves[ranked[0]].iloc[0])
    return {
        "Overall": [
            f"With every source counted alike, old and new, the accuracy was {first}% at first.",
            f"In the end it was: {listed}.",
        ]
    }


def _of_rows(subject: Subject) -> Findings:
    card, table = subject.card, subject.table.query("seeds > 0").set_index("strategy")
    # The two bounds would win every contest: one never changes, and the other has the whole stream at once.
    offline = [label for label, runs in subject.rows.items() if any(map(_updated_only_at_the_end, runs))]
    releases = [label for label, runs in subject.rows.items() if any(map(_has_released, runs))]
    online = table.loc[[label for label in table.index if label in releases and label not in offline]]
    table = table if online.empty else online
    left_out = [f"Of the strategies that update as they serve, which leaves out {', '.join(offline)}:"]
    initial = next(run for run in subject.runs if run.completed).summary["initial"][card.kept.key]

    def extreme(column: str, sign: int) -> tuple[str, pd.Series] | None:
        """Return the name and the row of the strategy that has most of `sign` times a column."""
        if (values := sign * table[column].dropna()).empty:
            return None
        label = values.idxmax()
        ties = (values == values[label]).sum() - 1
        return str(label) + f" (tied with {counted(ties, 'other')})" * bool(ties), table.loc[[label]].iloc[0]

    def sentence(metric: MetricDefinition, best: bool) -> Iterator[str]:
        column = metric.column
        if (found := extreme(column, metric.sign if best else -metric.sign)) and (
            best or table[column].nunique() > 1
        ):
            name, row = found
            # One figure alone can mislead: a model that always declines has a perfect `ekg`.
            beside = [key for key in card.headline if key != metric.key and pd.notna(row[key])]
            others = ", ".join(f"{key} {card.reading(key, row[key])}" for key in beside)
            yield (
                f"{capitalised(metric.title)} was {'best' if best else 'worst'} with {name}: "
                f"{_value(card, metric, row[column])}" + f" ({others})" * bool(others and metric.role) + "."
            )

    def cost(word: str, sign: int) -> list[str]:
        found = extreme("update_seconds", sign)
        return (
            [f"{found[0]} trained for the {word} time: {duration(found[1]['update_seconds'])} a run."]
            if found
            else []
        )

    learning = [metric for metric in card.metrics if metric.averaged or metric.role == "learning"]
    start = (
        [] if initial is None else [f"At first, {card.kept.title} was {_value(card, card.kept, initial)}."]
    )
    return {
        "Learned": [
            *left_out * bool(offline and not online.empty),
            *(text for metric in learning for text in sentence(metric, best=True)),
        ],
        "Forgotten": [
            *start * bool(subject.baseline),
            *sentence(card.kept, True),
            *sentence(card.kept, False),
        ],
        "Cost": [*cost("least", -1), *cost("most", 1)[: len(table) - 1]],
    }


def _has_released(run: Run) -> bool:
    return run.completed and run.summary["updates"]["released"] > 0


def _against_baseline(differences: pd.DataFrame, card: Scorecard) -> Findings:
    if differences.empty:
        return {}
    heading = f"Against {differences['baseline'].iloc[0]}"
    if differences["seeds"].max() < 2:
        return {heading: ["One seed cannot tell a real gap from noise. Run at least three."]}
    sentences = []
    for metric in (card.kept, *card.learning):
        gaps = differences[differences["metric"] == metric.key]
        groups = {verdict: gaps["strategy"][gaps["verdict"] == verdict] for verdict in CLEAR_VERDICTS}
        clear = [f"{verdict} with {', '.join(labels)}" for verdict, labels in groups.items() if len(labels)]
        if len(gaps):
            sentences.append(f"{capitalised(metric.title)}: {'; '.join(clear) or 'no gap is beyond noise'}.")
    return {heading: sentences}
