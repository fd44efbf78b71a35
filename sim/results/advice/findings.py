"""The sentences on what a decision's row gained, lost and cost, and on how sure that is."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

import pandas as pd

from sim.config.schema import NO_BUDGET, GateConfig
from sim.core.wording import counted, duration, figure
from sim.data.pools import LATER
from sim.results.advice import on_logged
from sim.results.advice.display import WIDEST_MARGIN
from sim.results.advice.phrases import break_even, has_starter_model, in_points, queries
from sim.results.decision.measured import Change, Measured
from sim.results.decision.on_log import REPLAYED, OnLog
from sim.results.decision.rule import Decision, is_eligible
from sim.results.evidence.gaps import Gap
from sim.results.evidence.logged import LEAST_RIGHT
from sim.results.evidence.outcomes import outcomes_on, replayed_outcomes
from sim.results.evidence.statistics import update_seconds
from sim.results.run import Run

Strength = Literal["clear", "narrow", "one seed", "unproven"]

LEADS: dict[Strength, str] = {
    "unproven": "Of those within the budget, it is not shown to learn more than {}.",
    "one seed": "On this seed, it learned more than {}.",
    "narrow": "It learned more than {}, but so narrowly that other streams may not bear it out.",
    "clear": "It clearly learned more than {}.",
}


def effects(decision: Decision[Measured]) -> dict[str, Iterable[str]]:
    """Return sentences on what the row gained, lost and cost, by heading."""
    return {
        "What was gained": _gained(decision.row),
        "What was lost": _lost(decision.row),
        "What it cost": _cost(decision),
    }


def certainty(decision: Decision[Measured]) -> Iterator[str]:
    """Yield sentences on how sure the row's gain, loss and lead are. docs/study.md tests such statements."""
    row = decision.row
    # A gain over the first version, however sure, is no reason to replace better logged replies.
    if not row.loses_to_logged:
        yield from _sureness_of_gain(row)
    has_budget = not (row.is_loss_inflated or (row.is_on_log and decision.budget >= NO_BUDGET))
    if has_budget:
        yield from _sureness_of_loss(row.loss, decision.budget)
    if is_eligible(row, decision.budget) and not row.loses_to_logged:
        yield from _leads(decision)
    served = len(row.runs[0].queries)
    if decision.strategy and served and row.forgetting and has_budget and not row.starts_over:
        yield (
            f"The budget held for a stream of {counted(served, 'query', 'queries')}. Forgetting builds up, "
            "so it may not hold for more."
        )
    if _is_partly_judged(row):
        yield (
            "Only queries with a known answer count. People mostly report errors, so no figure here is "
            "accuracy on all traffic, where a gain is likely to be smaller."
        )
    if has_starter_model(row.runs[0]) and not row.logged:
        yield (
            "The starter model was only trained here, on a few of the log's first rows, so some gain is "
            "to be expected. To judge a classifier that you serve, give that as model.name."
        )
    if not row.depends_on_seed:
        return
    if len(row.runs) == 1:
        yield "This is one seed, and another stream or another training would give other figures."
    else:
        yield f"These are means of {len(row.runs)} seeds, and the intervals cover their spread too."


def strength(lead: Gap, seeds: int) -> Strength:
    """Return how well a lead is shown."""
    if not lead.is_clear_gain:
        return "unproven"
    if seeds == 1:
        return "one seed"
    # In docs/study.md, other streams reversed some narrow leads, and next to no clear one.
    return "clear" if lead.points > 2 * lead.margin else "narrow"


def _gained(row: Measured) -> Iterator[str]:
    gains = [change for change in row.learning if change.gain > 0]
    if row.learning and not gains:
        yield "No test shows a gain."
    yield from (_change(row, change) for change in gains)
    run = row.runs[0]
    if run.queries.empty:
        return
    later, replayed = outcomes_on(LATER, row.runs), replayed_outcomes([run], run)
    new = later.where(~later.inputs.isin(replayed.inputs))
    if repeats := len(later) - len(new):
        rest = f" On the other {len(new):,}, the gain is {in_points(new.gap)}." if new else ""
        yield (
            f"Of the {queries(len(later), 'later')} with a known answer, {repeats:,} repeat a replayed input "
            f"that had feedback.{rest}"
        )
    judged = run.queries["correct"].dropna().astype(bool)
    unjudged = len(run.queries) - len(judged)
    subject = f"With seed {run.facts.seed}, it" if row.runs[1:] else "It"
    others = f", and served {unjudged:,} more that could not be judged" if unjudged else ""
    yield f"{subject} got {(~judged).sum():,} of {queries(len(judged), 'live')} wrong{others}."
    yield from _on_audited(run)
    if (fixed := run.facts.mean.get("efr")) is not None:
        yield f"On average, an update fixed {figure(fixed)}% of the errors that led to it."


def _on_audited(run: Run) -> Iterator[str]:
    """Yield a sentence on the random part of a review sheet, whose labels are a fair sample of traffic."""
    columns = ["audited", "correct", "logged_correct"]
    rows = pd.concat([run.queries.reindex(columns=columns), run.later.reindex(columns=columns)])
    rows = rows[rows["audited"].eq(True) & rows["logged_correct"].notna()]
    if len(rows):
        ours, logged = (100 * rows[column].eq(True).mean() for column in ("correct", "logged_correct"))
        yield (
            f"On {queries(len(rows), 'reviewed')} that were picked at random, it is known to be right on "
            f"{figure(ours)}%, and the logged replies on {figure(logged)}%."
        )


def _lost(row: Measured) -> Iterator[str]:
    if forgetting := row.forgetting:
        yield ("Nothing, on balance. " if forgetting.gain > 0 else "") + _change(row, forgetting)
        old = forgetting.outcomes
        if old and (right := old.where(old.before == 1)).accuracy < 100:
            count = len(right) * (1 - right.accuracy / 100)
            lost = f"{figure(count)} wrong, on average" if row.runs[1:] else f"{count:,.0f} wrong"
            yield f"Of the {len(right):,} that it used to get right, it now gets {lost}."
    if isinstance(row, OnLog) and (test := outcomes_on(row.frozen.scorecard.kept.key, row.runs, judged=True)):
        yield f"On {queries(len(test), 'further old')}, kept apart from the choice: {in_points(test.gap)}."
    yield from (_change(row, change) for change in row.learning if change.gain < 0)

    later = outcomes_on(LATER, row.runs)
    right, wrong = later.where(later.before == 1), later.where(later.before == 0)
    if right:
        fixes = f"; of the {len(wrong):,} others, it fixes {figure(wrong.accuracy)}%" if wrong else ""
        yield (
            f"Of the {queries(len(right), 'later')} that the first version got right, it gets "
            f"{figure(100 - right.accuracy)}% wrong{fixes}."
        )
    elif wrong:
        yield "The first version is known to be right on no later query, so none can show a loss."
    if _is_partly_judged(row) and min(len(right), len(wrong)) >= LEAST_RIGHT and right.accuracy < 100:
        yield break_even(fixed=wrong.accuracy, broken=100 - right.accuracy)
    if len(kls := row.runs[0].updates.reindex(columns=["kl"])["kl"].dropna()):
        yield f"On held-out traffic, its KL from the first version is {kls.iloc[-1]:.3f} nats a token."
    if unjudged := row.unjudged:
        yield (
            f"It changes its answer to {figure(100 - unjudged.accuracy)}% of {queries(len(unjudged), 'old')} "
            "that nobody judged, for better or worse. The report has them."
        )


def _change(row: Measured, change: Change) -> str:
    metric, gap, card = change.metric, change.gap, row.runs[0].scorecard
    if gap.bounds:
        return f"{metric.name}, over the first version, on all {gap.queries:,} queries: {in_points(gap)}."
    unit = "%" if metric.is_percentage else f" {metric.unit}".rstrip()
    first, last = (card.reading(metric.key, value) + unit for value in (change.before, change.after))
    scope = f", on {queries(gap.queries, 'judged' if row.is_on_log else 'test')}" if gap.queries else ""
    if first == last:
        return f"{metric.name} stayed at {last}{scope}."
    spread = ""
    if metric.is_percentage:
        spread = f": {in_points(gap)}"
    elif gap.margin < abs(change.after):  # Over two seeds, it can be many times a perplexity.
        spread = f", ± {card.reading(metric.key, gap.margin)} over the seeds"
    return f"{metric.name} went from {first} to {last}{scope}{spread}."


def _is_partly_judged(row: Measured) -> bool:
    """Tell whether its gains are on only some of a log's queries, with no logged replies to weigh them by."""
    run = row.runs[0]
    if not row.is_on_log or (row.logged and row.logged.is_incumbent):
        return False
    return len(replayed_outcomes([run], run)) < len(run.queries)


def _cost(decision: Decision[Measured]) -> Iterator[str]:
    row, run = decision.row, decision.row.runs[0]
    facts, seconds = run.facts, update_seconds(row.runs)
    ranks = f" on {counted(facts.world_size, f'{facts.device.upper()} rank')}" if facts.zero_stage else ""
    rate = ""
    if served := len(run.queries):
        rate = f": {duration(1000 * seconds / served)} for each 1,000 queries served"
    yield f"The updates of one run took {duration(seconds)}{ranks}{rate}."
    quickest = min([row, *decision.rivals], key=lambda rival: update_seconds(rival.runs))
    if quickest is not row:
        yield f"Those of {quickest.label} were the quickest, at {duration(update_seconds(quickest.runs))}."

    updates, latency = facts.updates, facts.latency_ms
    seed = f"With seed {facts.seed}, " if row.runs[1:] else ""
    gate = GateConfig(**run.config["gate"])
    refused = f", and the gate refused {updates.refused}" if gate.limits or gate.trial else ""
    training = f" Training took {counted(updates.steps, 'step')} and {counted(updates.tokens, 'token')}."
    released = f"{seed}{counted(updates.released, 'new version')} went live{refused}."
    yield released + training if updates.steps else released
    if run.scorecard.serves:
        median, slowest = figure(latency.median), figure(latency.p95)
        yield f"Serving latency: median {median} ms, 95th percentile {slowest} ms."
    if row.added_tokens:
        yield f"It adds {row.added_tokens:,.0f} tokens to a prompt on average, which every query pays for."
    if row.is_on_log:
        yield f"It could update after every {counted(run.config['stream']['size'], 'query', 'queries')}."
    if rank := run.config["model"]["lora"]["rank"]:
        yield f"It trains LoRA adapters of rank {rank}, which add nothing to serving once they are merged."


def _sureness_of_gain(row: Measured) -> Iterator[str]:
    if row.held_out and not row.held_out.is_clear_gain:
        if row.has_learned and row.is_confirmed:
            yield "The gain is only likely: the replayed queries show it, but no later ones do beyond noise."
        return
    # The replayed queries chose the row, so they flatter it.
    gains = [change for change in row.learning if change.gain > 0 and change.metric != REPLAYED]
    if row.logged and row.logged.is_incumbent:
        # The later queries with a known answer are no fair sample, and the first version is not the rival.
        gains = [change for change in gains if change.metric.key != LATER]
        if row.logged.is_better:
            yield on_logged.certainty(row.logged)
    gains = [change for change in gains if change.gap.has_interval]
    if clear := [change.metric.title for change in gains if not change.is_noise]:
        yield f"The improvement in {' and in '.join(clear)} is clear: its 95% interval leaves out zero."
    if noise := [change.metric.title for change in gains if change.is_noise]:
        yield f"The improvement in {' and in '.join(noise)} may be noise."
    if unsure := [change.metric.title for change in row.changes if not change.gap.has_interval]:
        yield f"There is no interval for {' or '.join(unsure)}."


def _sureness_of_loss(loss: Gap, budget: float) -> Iterator[str]:
    if not loss.has_interval:
        return
    side = "over" if round(loss.points, 6) > budget else "within"
    if not loss.low <= budget <= loss.high:
        yield f"The loss is clearly {side} the budget."
    elif loss.margin >= WIDEST_MARGIN:
        yield f"There are too few seeds or queries to tell whether the loss is {side} the budget."
    else:
        ends = f"{figure(max(loss.low, 0))} to {figure(loss.high)}"
        yield f"The true loss may be from {ends} points, so it may not be {side} the budget."


def _leads(decision: Decision[Measured]) -> Iterator[str]:
    row, budget = decision.row, decision.budget
    rivals = sorted(decision.rivals, key=lambda rival: -rival.gain.points)
    eligible = [rival for rival in rivals if is_eligible(rival, budget)]
    by_strength: defaultdict[Strength, list[str]] = defaultdict(list)
    for rival in eligible:
        lead = row.lead_over(rival)
        by_strength[strength(lead, len(row.runs))].append(f"{rival.label}, at {in_points(lead)}")
        if lead.points < 0:
            builds_up = row.starts_over and not rival.starts_over
            why = "but its forgetting can build up" if builds_up else "and kept no more of the old answers"
            yield f"{rival.label} learned a little more, within noise, {why}."
    for level, sentence in LEADS.items():
        if by_strength[level]:
            yield sentence.format("; ".join(by_strength[level]))

    ahead = [rival for rival in rivals if rival.has_learned and rival.gain.points > row.gain.points]
    if near := [rival.label for rival in ahead if rival.overshoot(budget) and rival.loss.low <= budget]:
        yield f"{', '.join(near)} learned more, and did not clearly go over the budget."
    for rival in rivals:
        if isinstance(row, OnLog) and isinstance(rival, OnLog) and not rival.overshoot(budget):
            lead = rival.later.lead_over(row.later)
            if lead.points > 0:
                yield f"On the later queries, {rival.label} did better, by {in_points(lead)}."
    if eligible and row.held_out is None:
        yield "It was chosen on these same test queries, so its figures flatter it a little."
