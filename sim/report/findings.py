"""What was learned, what was forgotten and what it cost, in plain words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from sim.metrics import DIALOGUE, reading
from sim.report.subject import Subject
from sim.results.costs import costs_in_words
from sim.results.display import CLEAR_VERDICTS
from sim.results.run import Run
from sim.wording import counted, duration, figure

Findings = dict[str, list[str]]
PAIRED = {
    "ukr": "upstream accuracy",
    "ekg": "declining unanswerable questions",
    "far": "wrong refusals",
    "okg": "OOD accuracy",
    "web_ppl": "web-text perplexity",
    "reply_ppl": "reply perplexity",
    "choice_acc": "choosing the true reply",
}


def findings(subject: Subject) -> Findings:
    if not any(run.completed for run in subject.runs):
        return {}
    if subject.card is DIALOGUE:
        return _of_dialogues(subject)
    if len(subject.runs) == 1:
        (run,) = subject.runs
        return {"Learned": list(_learned(run)), "Forgotten": list(_forgotten(run)), "Cost": list(_cost(run))}
    return _of_rows(subject)


def _change(run: Run, key: str) -> str | None:
    before, after = run.summary["initial"][key], run.summary["final"][key]
    if before is None or after is None:
        return None
    return f"{figure(after)}% of {run.summary['test_sizes'][key]} (before: {figure(before)}%)"


def _learned(run: Run) -> Iterator[str]:
    judged, fixed = run.queries["correct"].dropna().astype(bool), run.summary["mean"]["efr"]
    unjudged = len(run.queries) - len(judged)
    others = f", and served {unjudged:,} more that could not be judged" * bool(unjudged)
    yield f"It got {(~judged).sum():,} of {counted(len(judged), 'live query', 'live queries')} wrong{others}."
    if fixed is not None:
        yield f"On average, an update fixed {figure(fixed)}% of the errors that led to it."
    if change := _change(run, "ekg"):
        yield f"Of unanswerable questions that it never saw, it now declines {change}."
    if change := _change(run, "okg"):
        yield f"Of out-of-distribution questions that it never saw, it gets right {change}."


def _forgotten(run: Run) -> Iterator[str]:
    if change := _change(run, "ukr"):
        known = run.held_out.query("set == 'ukr' and initial_correct")
        yield f"Of upstream questions, it gets right {change}."
        yield f"It has lost {int((~known['correct']).sum())} of the {len(known)} that it used to get right."
    else:
        yield "There were no upstream questions to tell by."
    if change := _change(run, "far"):
        yield f"Of questions that do have an answer, it wrongly declines {change}."


def _cost(run: Run) -> Iterator[str]:
    summary = run.summary
    yield from costs_in_words(run)
    yield (
        f"It trained for {duration(summary['seconds']['update'])} "
        f"on {counted(summary['world_size'], 'rank')} "
        f"({summary['device'].upper()}, ZeRO stage {summary['zero_stage']})."
    )


def _updated_only_at_the_end(run: Run) -> bool:
    return len(run.updates) == 1 and 1 < run.updates["episode"].iloc[0] == run.config["stream"]["episodes"]


def _of_rows(subject: Subject) -> Findings:
    table = subject.table.query("seeds > 0").set_index("strategy")
    # The two bounds would win every contest: one never changes, and the other has the whole stream at once.
    offline = [label for label, runs in subject.rows.items() if any(map(_updated_only_at_the_end, runs))]
    online = table.query("released > 0").drop(offline, errors="ignore")
    table = table if online.empty else online
    initial = next(run for run in subject.runs if run.completed).summary["initial"]["ukr"]
    start = f"The deployed model got {figure(initial)}% of upstream questions right."

    left_out = [f"Of the strategies that update as they serve, which leaves out {', '.join(offline)}:"]

    def extreme(key: str, lowest: bool, sentence: str) -> list[str]:
        values = table[key].dropna()
        if values.empty or (lowest and key != "update_seconds" and values.nunique() == 1):
            return []
        label = values.idxmin() if lowest else values.idxmax()
        ties = (values == values[label]).sum() - 1
        name = f"{label} (tied with {counted(ties, 'other')})" if ties else label
        numbers: dict[str, Any] = {
            measure: figure(table.loc[label, measure]) for measure in subject.card.compared
        }
        return [sentence.format(name=name, time=duration(table.loc[label, "update_seconds"]), **numbers)]

    return {
        "Learned": [
            *left_out * bool(offline and not online.empty),
            *extreme("efr_mean", False, "{name} fixed the most of its errors: {efr_mean}%."),
            *extreme(
                "ekg",
                False,
                "{name} declined the most unseen unanswerable questions, {ekg}%, while it wrongly declined "
                "{far}% of answerable ones and got {ukr}% of upstream ones right.",
            ),
            *extreme("okg", False, "{name} did best on unseen out-of-distribution questions: {okg}%."),
        ],
        "Forgotten": [
            *[start] * bool(subject.baseline and initial is not None),
            *extreme("ukr", False, "After learning, {name} ended highest there, at {ukr}%."),
            *extreme("ukr", True, "{name} ended lowest, at {ukr}%."),
        ],
        "Cost": [
            *extreme("update_seconds", True, "{name} trained for the least time: {time} a run."),
            *extreme("update_seconds", False, "{name} trained for the most: {time} a run.")[: len(table) - 1],
        ],
    } | _against_baseline(subject.differences)


def _of_dialogues(subject: Subject) -> Findings:
    table = subject.table.query("seeds > 0").set_index("strategy")
    told: Findings = {"Learned": [], "Forgotten": [], "Cost": []}
    for label, row in table.iterrows():
        runs = [run for run in subject.rows[str(label)] if run.completed]
        before = pd.DataFrame([run.summary["initial"] for run in runs]).mean()
        reply, web = (
            f"from {reading(key, before[key])} to {reading(key, row[key])}"
            for key in ("reply_ppl", "web_ppl")
        )
        chance = 100 / (1 + runs[0].config["dialogue"]["test_distractors"])
        told["Learned"].append(
            f"With {label}, the perplexity of replies went {reply}. The model chooses the true reply in "
            f"{figure(row['choice_acc'])}% of turns, where chance gets {chance:.0f}%."
        )
        told["Forgotten"].append(f"With {label}, the perplexity of web text went {web}.")
        told["Cost"].append(f"{label} trained for {duration(row['update_seconds'])} a run.")
    return told | _against_baseline(subject.differences)


def _against_baseline(differences: pd.DataFrame) -> Findings:
    if differences.empty:
        return {}
    heading = f"Against {differences['baseline'].iloc[0]}"
    if differences["seeds"].max() < 2:
        return {heading: ["One seed cannot tell a real gap from noise. Run at least three."]}
    sentences = []
    for key, name in PAIRED.items():
        gaps = differences[differences["metric"] == key]
        groups = {verdict: gaps["strategy"][gaps["verdict"] == verdict] for verdict in CLEAR_VERDICTS}
        clear = [f"{verdict} with {', '.join(labels)}" for verdict, labels in groups.items() if len(labels)]
        if len(gaps):
            sentences.append(f"{name[0].upper()}{name[1:]}: {'; '.join(clear) or 'no gap is beyond noise'}.")
    return {heading: sentences}
