"""The decision that a comparison on a log supports: its recommendation, in words."""

from collections.abc import Iterator

from sim.core.wording import counted, duration, figure
from sim.data.pools import CALIBRATION
from sim.results.advice import steps
from sim.results.advice.decision import (
    COST,
    DO_NOT_UPDATE,
    GAINED,
    LOST,
    SURE,
    Decision,
    Step,
    command,
    horizon,
    in_points,
    sections,
)
from sim.results.advice.naming import explained
from sim.results.comparison import Comparison
from sim.results.directory import ADAPTER, CLAIM, MODEL
from sim.results.display import Cell, Display
from sim.results.evidence import Evidence
from sim.results.recommendation import Recommendation, is_within
from sim.results.run import Run


def decide(comparison: Comparison) -> Decision:
    """Return the decision of a comparison that has a recommendation."""
    recommendation = comparison.recommendation
    assert recommendation
    row = _subject(recommendation)
    return Decision(
        headline(recommendation),
        [*_shipping(comparison, recommendation), *explained(row.label, row.runs[0], comparison)],
        reasons(recommendation),
        list(_steps(comparison, recommendation)),
        _table(recommendation),
        row.label,
    )


def headline(recommendation: Recommendation) -> str:
    """Return the decision, in a few words."""
    return f"Update with {recommendation.strategy}." if recommendation.strategy else DO_NOT_UPDATE


def reasons(recommendation: Recommendation) -> dict[str, list[str]]:
    """Return sentences by heading, on what was gained and lost, what it cost and how sure that is."""
    row, is_chosen = _subject(recommendation), recommendation.chosen is not None
    return sections(
        {
            GAINED: [*_why(recommendation, row), *_test(row)]
            if is_chosen
            else [_why_none(recommendation, row)],
            LOST: _risk(row),
            COST: _cost(row),
            SURE: [*(_confidence(recommendation, row) if is_chosen else ()), *_limits(row)],
        }
    )


def _subject(recommendation: Recommendation) -> Evidence:
    """Return the row that was chosen, or else the nearest."""
    return recommendation.chosen or max(recommendation.rows, key=lambda row: row.earlier.gap.points)


def _shipping(comparison: Comparison, recommendation: Recommendation) -> Iterator[str]:
    if not recommendation.strategy:
        frozen = _subject(recommendation).frozen
        if not _is_trained_on_the_log(frozen):
            yield f"Keep serving {frozen.base_model}."
    elif not (run := comparison.ship):
        yield "There is no model to ship yet. The same command and --out, with compare.ship=true, makes it."
    else:
        yield f"The model to ship, trained on the whole log: {run.path / MODEL}"
        if (run.path / ADAPTER).is_dir():
            yield f"Its adapter alone: {run.path / ADAPTER}"


def _steps(comparison: Comparison, recommendation: Recommendation) -> Iterator[Step]:
    row = _subject(recommendation)
    yield from steps.more_seeds(comparison)
    if comparison.ship:
        yield Step(
            "Serve it, and let it go on learning from feedback in the same way:",
            command("serve", comparison.ship.path),
        )
        yield from steps.ask(comparison.ship)
    if not recommendation.strategy:
        yield steps.search(row.runs[0], "do better", comparison.budget, comparison)
        if _is_trained_on_the_log(row.frozen):
            whole = command("run", "--config", row.runs[0].path / CLAIM, "stream.part=all")
            yield Step("If you have no classifier yet, train one on the whole log:", whole)


def _table(recommendation: Recommendation) -> Display:
    first, table = recommendation.rows[0], recommendation.table
    sizes = (
        first.earlier,
        first.tested(CALIBRATION, agreement=False),
        first.later,
        first.tested("ukr", agreement=True),
    )
    rows = {"queries": [*(Cell(f"{len(each):,}") for each in sizes), Cell("")]}
    rows["% right with no update"] = [
        *(Cell(figure(100 * each.before.mean())) for each in sizes[:3]),
        Cell(""),
        Cell(""),
    ]
    for row in table.to_dict("records"):
        rows[row["strategy"]] = [
            Cell(figure(row["earlier_gain"], signed=True), figure(row["earlier_gain_ci"], "")),
            Cell(figure(row["old_queries_gain"], signed=True)),
            Cell(figure(row["later_gain"], signed=True), figure(row["later_gain_ci"], "")),
            Cell(figure(row["unjudged_changed"])),
            Cell(duration(row["update_seconds"])),
        ]
    caption = (
        "Points gained over not updating, on queries with a known answer, ± a 95% interval. "
        "The choice goes by the old queries and the replayed ones, from the log's middle; the later "
        "ones only test it. What updates only at the end can gain nothing on the replayed queries."
    )
    header = [
        "Strategy",
        "Replayed queries",
        "Old queries",
        "Later queries",
        "Unjudged answers changed, %",
        "Time updating",
    ]
    return Display("choice", caption, header, rows).only([*map(bool, sizes), True])


def _is_trained_on_the_log(run: Run) -> bool:
    return bool(run.summary.get("cached_base_model") and run.config["stream"]["first_part"])


def _first(row: Evidence) -> str:
    return "the starter model" if _is_trained_on_the_log(row.frozen) else "the model as it is"


def _queries(count: int, kind: str) -> str:
    return counted(count, f"{kind} query", f"{kind} queries")


def _why_none(recommendation: Recommendation, best: Evidence) -> str:
    if not best.earlier:
        return "No replayed query has a known answer, so there was nothing to learn from or to choose by."
    if best.earlier.gap.points > 0:
        return (
            f"Each strategy that gained also lost more than compare.budget={recommendation.budget:g} points "
            f"on old queries. {best.label} gained most, {in_points(best.earlier.gap)} on "
            f"{_queries(len(best.earlier), 'replayed')}, and lost {figure(best.lost)}."
        )
    return (
        f"No strategy beat {_first(best)} on the {_queries(len(best.earlier), 'replayed')} with a "
        f"known answer. The nearest was {best.label}, with {in_points(best.earlier.gap)}."
    )


def _why(recommendation: Recommendation, row: Evidence) -> Iterator[str]:
    yield (
        f"The earlier part of the log speaks for {row.label}, which gained {in_points(row.earlier.gap)} on "
        f"the {_queries(len(row.earlier), 'replayed')} with a known answer."
    )
    ahead = [other for other in recommendation.rows if other.earlier.gap.points > row.earlier.gap.points]
    for other in ahead:
        if is_within(other, recommendation.budget):
            yield f"{other.label} gained a little more, within noise, and kept no more of the old answers."
        else:
            yield (
                f"{other.label} gained more, but lost {figure(other.lost)} points on old queries, where "
                f"compare.budget={recommendation.budget:g}."
            )


def _test(row: Evidence) -> Iterator[str]:
    if not (later := row.later):
        return
    yield (
        f"On {_queries(len(later), 'later')} that had no part in that choice, it is right on "
        f"{figure(later.accuracy)}%, and {_first(row)} on {figure(100 * later.before.mean())}%: "
        f"{in_points(later.gap)}."
    )
    new = later.where(~later.inputs.isin(row.earlier.inputs))
    if repeats := len(later) - len(new):
        others = f" On the other {len(new):,}, the gain is {in_points(new.gap)}." if new else ""
        yield f"{repeats:,} of those repeat a replayed input that had feedback.{others}"


def _confidence(recommendation: Recommendation, row: Evidence) -> Iterator[str]:
    gap = row.later.gap
    if not row.later:
        yield "Untested: no later query has a known answer."
    elif gap.is_clear_gain:
        yield "The gain is clear: its 95% interval on the later queries leaves out zero."
    elif recommendation.strategy:
        yield "The gain is only likely: it is clear on the replayed queries, but not on the later ones."
    elif gap.points > 0:
        yield "The gain may be noise: both of its 95% intervals include zero. More feedback would tell."
    else:
        yield "The later queries do not bear the gain out."
    if recommendation.strategy and row.tested(CALIBRATION, agreement=False):
        yield horizon(len(row.frozen.queries))
    others = [other for other in recommendation.rows if other is not row]
    rivals = [other for other in others if is_within(other, recommendation.budget)]
    leads = {other.label: row.earlier.lead_over(other.earlier) for other in rivals}
    if tied := [f"{label} ({in_points(lead)})" for label, lead in leads.items() if not lead.is_clear_gain]:
        yield f"The replayed queries do not show it to be better than {', '.join(tied)}."
    if beaten := [label for label, lead in leads.items() if lead.is_clear_gain]:
        second = min(beaten, key=lambda label: leads[label].points)
        yield f"On the replayed queries, it clearly leads {second}, by {in_points(leads[second])}."
    for other in rivals:
        if (lead := other.later.lead_over(row.later)).points > 0:
            yield f"On the later queries, {other.label} did better, by {in_points(lead)}."


def _limits(row: Evidence) -> Iterator[str]:
    if (known := len(row.earlier)) < (served := len(row.frozen.queries)):
        yield (
            f"Only {known:,} of the {served:,} replayed queries have a known answer. People mostly report "
            "errors, so no figure here is accuracy on all traffic, where a gain is likely to be smaller."
        )
    if _is_trained_on_the_log(row.frozen):
        yield (
            "The starter model was only trained here, on a few of the log's first rows, so some gain is "
            "to be expected. To judge a classifier that you serve, give that as model.name."
        )
    if len(row.runs) == 1:
        yield "This is one seed, so the intervals cover the choice of queries, and not training's luck."


def _risk(row: Evidence) -> Iterator[str]:
    right, wrong = (row.later.where(row.later.before == value) for value in (1, 0))
    if wrong and not right:
        yield "No later query is known to have been right, so the log cannot show what it breaks."
    if right:
        yield (
            f"Of the {_queries(len(right), 'later')} that were right, it gets "
            f"{figure(100 - right.accuracy)}% wrong"
            + f"; of the {len(wrong):,} that were wrong, it fixes {figure(wrong.accuracy)}%" * bool(wrong)
            + "."
        )
    if right and wrong and right.accuracy < 100 and len(row.earlier) < len(row.frozen.queries):
        even = 100 * wrong.accuracy / (wrong.accuracy + 100 - right.accuracy)
        yield f"At those rates, it is a gain if the model is now right on under {even:.0f}% of all traffic."
    if judged := row.tested("ukr", agreement=False):
        old = _queries(len(judged), "further old")
        change = in_points(judged.gap)
        yield f"On {old} with a known answer, kept apart from the table's, the change is {change}."
    if unjudged := row.tested("ukr", agreement=True):
        yield (
            f"It changes its answer to {figure(100 - unjudged.accuracy)}% of "
            f"{_queries(len(unjudged), 'old')} that nobody judged, for better or worse. The report has them."
        )


def _cost(row: Evidence) -> Iterator[str]:
    summary, config = row.runs[0].summary, row.runs[0].config
    updates, rank = summary["updates"], config["model"]["lora"]["rank"]
    ranks = counted(summary["world_size"], f"{summary['device'].upper()} rank")
    yield (
        f"Training took {duration(row.update_seconds)} on {ranks}"
        f", for {counted(updates['released'], 'new version')} and {counted(updates['tokens'], 'token')}: "
        f"{duration(1000 * row.update_seconds / len(row.frozen.queries))} for each 1,000 queries served."
    )
    yield f"It could update after every {counted(config['stream']['size'], 'query', 'queries')}."
    if rank:
        yield f"It trains LoRA adapters of rank {rank}, which add nothing to serving once they are merged."
