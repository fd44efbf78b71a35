"""The one writer of decisions. It only puts into words what `decision/rule.py` has decided."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sim.config.layers import flatten, read_yaml
from sim.config.row_settings import RowSettings
from sim.config.schema import NO_BUDGET
from sim.config.validation import fields
from sim.core.wording import as_typed, counted, figure
from sim.results.advice import findings, on_logged, tables
from sim.results.advice.display import Display
from sim.results.advice.phrases import first_version, has_starter_model
from sim.results.advice.steps import Step, ask, next_steps
from sim.results.advice.sweep_tables import score_formula
from sim.results.comparison import SHIP, Comparison
from sim.results.decision.measured import Measured
from sim.results.decision.on_log import OnLog
from sim.results.decision.on_trials import decide_on_trials
from sim.results.decision.rule import Decision, Standing, Verdict
from sim.results.evidence.statistics import Rows
from sim.results.storage.directory import ADAPTER, CONFIG_FILE, MODEL
from sim.results.storage.sweep_state import SweepState
from strategies.registry import BUILT_IN

HEADLINES = {
    Verdict.UPDATE: "Update with {}.",
    Verdict.DO_NOT_UPDATE: "Do not update.",
    Verdict.TOO_LITTLE_FEEDBACK: "The log has too little feedback to tell whether to update.",
    Verdict.CANNOT_TELL: "These tests cannot tell whether to update.",
    Verdict.NOTHING_UPDATED: "Nothing was updated.",
}
SWEEP_OUTCOMES = {
    Standing.LEARNED: "{trial} is the best of {trials}{within}.",
    Standing.OVER_BUDGET: "No trial that learned kept {budget}. {trial} is only the nearest.",
    Standing.NOTHING: "No completed trial learned anything, so none wins. {trial} is only the nearest.",
}


@dataclass(frozen=True)
class Advice:
    """A decision in words: whether and how to update, why, and what to try next."""

    headline: str
    summary: list[str]
    """The sentences that follow the headline."""
    reasons: dict[str, list[str]] = field(default_factory=dict)
    """Further sentences, by heading."""
    steps: list[Step] = field(default_factory=list)
    table: Display | None = None
    """The figures that it rests on."""
    logged: Display | None = None
    """Each row against the log's own replies, if there are any."""


def advise(
    decision: Decision[Measured], comparison: Comparison | None = None, rows: Rows | None = None
) -> Advice:
    """Put a decision on a log or on test sets into words.

    Args:
        decision: What the rule returned.
        comparison: The comparison that its rows are, if they are one.
        rows: The runs of every row, also of those that have none completed. The default is the candidates'.
    """
    row = decision.row
    rows = rows or {candidate.label: candidate.runs for candidate in decision.candidates}
    if _is_made_to_ship(decision):
        return Advice(
            headline="This model has learned from the whole log.",
            summary=["Nothing is held out from it, so it decides nothing: `compare` on the same log does."],
            reasons=_not_empty(findings.effects(decision)),
            steps=list(ask(row.runs[0])),
        )
    reasons: dict[str, list[str]] = {}
    if decision.verdict is Verdict.NOTHING_UPDATED:
        summary = [_why_nothing_was_updated(decision)]
    elif row.has_guessing_judge:
        summary = [str(row.runs[0].facts.judge), "That is too near to decide anything by."]
    else:
        summary = [*_summary(decision, comparison), *_left_out(rows)]
        reasons = _not_empty(
            {
                on_logged.HEADING: on_logged.reasons(row.logged) if row.logged else (),
                **findings.effects(decision),
                "How sure": findings.certainty(decision),
            }
        )
    return Advice(
        headline=HEADLINES[decision.verdict].format(row.label),
        summary=summary,
        reasons=reasons,
        steps=list(next_steps(decision, comparison)),
        table=tables.show_decision(decision),
        logged=tables.show_logged(rows),
    )


def conclusion(state: SweepState) -> str:
    """Put the decision among a sweep's trials into one line, which can be a comment in `best.yaml`."""
    decision = decide_on_trials(state)
    if decision is None:
        return "No trial has completed."
    row, card = decision.row, state.scorecard
    budget = f"the budget of {decision.budget:g} {card.budget_unit}"
    outcome = SWEEP_OUTCOMES[row.standing(decision.budget)].format(
        trial=row.label,
        trials=counted(state.ended, "trial"),
        budget=budget,
        within="" if state.rules.objective == "weighted" else f" within {budget}",
    )
    change = figure(-card.kept.sign * row.lost, signed=True) + ("" if card.kept.is_percentage else "%")
    return (
        f"{outcome} On validation data, it scores {figure(row.score)} ({score_formula(state)}) "
        f"and changes {card.kept.title} by {change}."
    )


def _is_made_to_ship(decision: Decision[Measured]) -> bool:
    """Tell whether the only row has learned from all of a log, the part that would test it included."""
    row, stream = decision.row, decision.row.runs[0].config["stream"]
    is_untested = len(decision.candidates) == 1 and row.held_out is None and not row.learning
    return bool(is_untested and stream.get("last_part") and stream.get("part") == "all")


def _not_empty(sections: dict[str, Iterable[str]]) -> dict[str, list[str]]:
    listed = {heading: list(sentences) for heading, sentences in sections.items()}
    return {heading: sentences for heading, sentences in listed.items() if sentences}


def _why_nothing_was_updated(decision: Decision[Measured]) -> str:
    if refused := sum(run.facts.updates.refused for row in decision.candidates for run in row.runs):
        return f"The gate refused {counted(refused, 'update')}, and passed none."
    return "No new version went live, so the model is as it was."


def _summary(decision: Decision[Measured], comparison: Comparison | None) -> Iterator[str]:
    row = decision.row
    if comparison and isinstance(row, OnLog):
        yield from _what_to_ship(decision, comparison)
    ahead = [
        rival for rival in decision.rivals if rival.loses_to_logged and rival.gain.points > row.gain.points
    ]
    for candidate in (row, *ahead):
        if candidate.logged:
            yield on_logged.verdict(candidate.label, candidate.logged)
    yield _why(decision)
    if judge := row.runs[0].facts.judge:
        yield str(judge)
    if not decision.strategy:
        yield from _what_to_serve(row)
    yield from on_logged.unrecorded([run for candidate in decision.candidates for run in candidate.runs])
    yield from _others(decision)
    yield from _what_it_stands_for(row, comparison)


def _left_out(rows: Rows) -> Iterator[str]:
    for label, runs in rows.items():
        if not any(run.completed for run in runs):
            yield f"{label} has no completed run, and is left out."


def _why(decision: Decision[Measured]) -> str:
    """Return the step of the rule at which the row stopped, or that it passed them all."""
    row, label = decision.row, decision.row.label
    allowed = f"the budget of {decision.budget:g} (compare.budget)"
    old = row.runs[0].scorecard.kept.title
    if isinstance(row, OnLog) and not row.replayed.known:
        return "No replayed query has a known answer, so there was nothing to learn from or to choose by."
    if row.has_learned and row.overshoot(decision.budget):
        return f"{label} learned, but lost {_loss(row)} on {old}, which is over {allowed}."
    if not row.is_testable:
        if not row.learning:
            return f"No test set shows what {label} learned."
        if not row.forgetting:
            return f"Too few old queries are known to have been right to show what {label} forgot."
        return f"One run cannot show whether {label} beats its own first version too: `compare` can."
    if not row.has_learned:
        nearest = ", and came nearest" if decision.rivals else ""
        return f"{label} did not clearly learn more than it got wrong{nearest}."
    if not row.is_confirmed:
        return f"{label} gained on the replayed queries, but the later ones do not confirm that."
    if not row.forgetting:
        return f"{label} learned. No old query has a known answer, so the budget was not tested."
    lost = _loss(row) if row.lost > 0 else "nothing"
    if row.is_loss_inflated and row.lost > decision.budget:
        return (
            f"{label} learned. It lost {lost} on {old}, but those queries are from data.upstream, which the "
            "first version knows by heart, so the budget was not applied. To test it, add data.upstream_test."
        )
    if decision.budget >= NO_BUDGET and isinstance(row, OnLog):
        return f"{label} learned, and lost {lost} on {old}. No budget limits that; compare.budget sets one."
    return f"{label} learned, and lost {lost} on {old}, which is within {allowed}."


def _loss(row: Measured) -> str:
    return f"{figure(row.lost)} {'points' if row.runs[0].scorecard.kept.is_percentage else 'percent'}"


def _others(decision: Decision[Measured]) -> Iterator[str]:
    if over := [rival for rival in decision.rivals if rival.overshoot(decision.budget)]:
        worst = max(over, key=lambda rival: rival.lost)
        more = f", and {counted(len(over) - 1, 'other')} also went over the budget" if over[1:] else ""
        yield f"{worst.label} lost {_loss(worst)}{more}."
    for row in decision.candidates:
        if row.is_bound and not decision.row.is_bound:
            yield f"{row.label} updates only once, at the end, so it is shown as a bound and is not advised."


def _what_to_ship(decision: Decision[Measured], comparison: Comparison) -> Iterator[str]:
    if not decision.strategy:
        if (outdated := comparison.path / SHIP / MODEL).is_dir():
            yield f"Do not ship {outdated}: it was made on earlier advice, which no longer holds."
    elif run := comparison.ship:
        yield f"The model to ship, trained on the whole log: {run.path / MODEL}"
        if (run.path / ADAPTER).is_dir():
            yield f"Its adapter alone: {run.path / ADAPTER}"
    else:
        yield "There is no model to ship yet. The same command and --out, with compare.ship=true, makes it."


def _what_to_serve(row: Measured) -> Iterator[str]:
    """Yield what to serve without an update. `model.name` need not be what wrote the log, nor as good."""
    if not isinstance(row, OnLog):
        if row.loses_to_logged:
            yield on_logged.KEEP_THEM
        return
    first = row.first_logged
    if not (first and first.is_incumbent):
        if not has_starter_model(row.frozen):
            yield f"Keep serving {row.frozen.base_model}."
    elif first.is_better:
        yield on_logged.verdict("Even with no update, the first version", first)
    else:
        yield on_logged.KEEP_THEM
        if first.is_worse:
            yield (
                f"The strategies began from {first_version(row.frozen)}, which is worse. To learn whether "
                "updating the model that wrote the log pays, give that one as model.name."
            )


def _what_it_stands_for(row: Measured, comparison: Comparison | None) -> Iterator[str]:
    """Yield a sentence on a row's strategy and its own settings, if all of its parts are built in."""
    names = row.runs[0].facts.parts
    if not set(names) <= set(BUILT_IN):
        return
    parts = [BUILT_IN[name] for name in names]
    sentence = f"{row.label} stands for {' and '.join(part.title for part in parts)}"
    settings = {}
    if comparison:
        saved = read_yaml(comparison.path / CONFIG_FILE, "config")
        settings = flatten(
            RowSettings(saved.get("by_strategy", {}), saved["compare"]["settings"]).for_row(row.label)
        )
    if settings:
        sentence += ", with " + " ".join(f"{key}={as_typed(value)}" for key, value in settings.items())
    sentence += "."
    # A switch's description says what it turns on.
    for part in parts:
        for key, option in fields(part.Options):
            if settings.get(f"params.{part.name}.{key}") is True:
                sentence += f" That means: {option.description[0].lower()}{option.description[1:]}"
    yield sentence
