"""A recommendation in words, for the terminal, the report and the model's card alike."""

import shlex
from collections.abc import Iterator

from sim.core.wording import counted, duration, figure
from sim.results.comparison import Comparison
from sim.results.directory import ADAPTER, CLAIM, MODEL
from sim.results.display import Cell, Display
from sim.results.evidence import Evidence
from sim.results.gaps import Gap
from sim.results.recommendation import Recommendation, is_within
from sim.results.run import Run


def headline(recommendation: Recommendation) -> str:
    """Return the decision, in a few words."""
    return f"Update with {recommendation.strategy}." if recommendation.strategy else "Do not update."


def shipping(comparison: Comparison) -> list[str]:
    """Return sentences that name the model to serve."""
    assert comparison.recommendation
    if not comparison.recommendation.strategy:
        return [_without_update(comparison.recommendation)]
    if not (run := comparison.ship):
        return [
            "There is no model to ship yet. The same command and --out, with compare.ship=true, makes it."
        ]
    adapter = [f"Its adapter alone: {run.path / ADAPTER}"] * (run.path / ADAPTER).is_dir()
    return [f"The model to ship, trained on the whole log: {run.path / MODEL}", *adapter]


def reasons(recommendation: Recommendation) -> dict[str, list[str]]:
    """Return sentences by heading, on why, how sure, at what risk and at what cost."""
    if (row := recommendation.chosen) is None:
        return {"Why": list(_why_none(recommendation)), "How sure": list(_limits(recommendation.rows[0]))}
    sections = {
        "Why": [*_why(recommendation, row), *_test(row)],
        "How sure": [*_confidence(recommendation, row), *_limits(row)],
        "What it breaks": list(_risk(row)),
        "What it costs": list(_cost(row)),
    }
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def show_choice(recommendation: Recommendation) -> Display:
    """Return the figures that the choice rests on."""
    rows = {
        row["strategy"]: [
            Cell(figure(row["earlier_gain"], signed=True), figure(row["earlier_gain_ci"], "")),
            Cell(figure(row["old_queries_gain"], signed=True)),
            Cell(figure(row["later_gain"], signed=True), figure(row["later_gain_ci"], "")),
            Cell(figure(row["unjudged_changed"])),
            Cell(figure(row["update_seconds"])),
        ]
        for row in recommendation.table.to_dict("records")
    }
    caption = (
        "Points gained over not updating, on queries with a known answer, ± a 95% interval. "
        "The choice goes by the replayed and the old queries; the later ones only test it."
    )
    header = ["strategy", "replayed", "old", "later", "% of unjudged answers changed", "update s"]
    return Display("choice", caption, header, rows)


def _without_update(recommendation: Recommendation) -> str:
    best = max(recommendation.rows, key=lambda row: row.earlier.gap.points)
    if not _is_trained_on_the_log(best.frozen):
        return f"Keep serving {best.frozen.base_model}."
    whole = ["evolvesim", "run", "--config", str(best.runs[0].path / CLAIM), "stream.part=all"]
    return f"If you have no classifier yet, this trains one on the whole log: {shlex.join(whole)}"


def _is_trained_on_the_log(run: Run) -> bool:
    return bool(run.summary.get("cached_base_model") and run.config["stream"]["first_part"])


def _points(gap: Gap) -> str:
    margin = figure(gap.margin, "")
    return figure(gap.points, signed=True) + f" ± {margin}" * bool(margin) + " points"


def _queries(count: int, kind: str) -> str:
    return counted(count, f"{kind} query", f"{kind} queries")


def _why_none(recommendation: Recommendation) -> Iterator[str]:
    best = max(recommendation.rows, key=lambda row: row.earlier.gap.points)
    if not best.earlier:
        yield "No replayed query has a known answer, so there was nothing to learn from or to choose by."
    elif best.earlier.gap.points > 0:
        yield (
            f"Each strategy that gained also lost more than compare.budget={recommendation.budget:g} points "
            f"on old queries. {best.label} gained most, {_points(best.earlier.gap)} on "
            f"{_queries(len(best.earlier), 'replayed')}, and lost {figure(best.lost)}."
        )
    else:
        yield (
            f"No strategy beat the model as it is on the {_queries(len(best.earlier), 'replayed')} with a "
            f"known answer. The nearest was {best.label}, with {_points(best.earlier.gap)}."
        )
    yield "Other settings may do better: `evolvesim sweep` searches for them, on the same --log."


def _why(recommendation: Recommendation, row: Evidence) -> Iterator[str]:
    yield (
        f"The earlier part of the log speaks for {row.label}, which gained {_points(row.earlier.gap)} on "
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
        f"{figure(later.accuracy)}%, and the model as it is on {figure(100 * later.before.mean())}%: "
        f"{_points(later.gap)}."
    )
    new = later.where(~later.inputs.isin(row.earlier.inputs))
    if repeats := len(later) - len(new):
        others = f" On the other {len(new):,}, the gain is {_points(new.gap)}." if new else ""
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
    others = [other for other in recommendation.rows if other is not row]
    rivals = [other for other in others if is_within(other, recommendation.budget)]
    if tied := [other.label for other in rivals if not row.earlier.lead_over(other.earlier).is_clear_gain]:
        yield f"The replayed queries do not show it to be better than {', '.join(tied)}."
    for other in rivals:
        if (lead := other.later.lead_over(row.later)).points > 0:
            yield f"On the later queries, {other.label} did better, by {_points(lead)}."


def _limits(row: Evidence) -> Iterator[str]:
    if (known := len(row.earlier)) < (served := len(row.frozen.queries)):
        yield (
            f"Only {known:,} of the {served:,} replayed queries have a known answer. People mostly report "
            "errors, so no figure here is accuracy on all traffic, where a gain is likely to be smaller."
        )
    if _is_trained_on_the_log(row.frozen):
        yield (
            "The model as it is was only trained here, on a few of the log's first rows, so some gain is "
            "to be expected. To judge a classifier that you serve, give that as model.name."
        )
    if len(row.runs) == 1:
        yield "The intervals cover the choice of queries. With --seeds 3, they cover training's luck too."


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
        old = _queries(len(judged), "old test")
        yield f"On {old} with a known answer, the change is {_points(judged.gap)}."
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
    if rank:
        yield f"It trains LoRA adapters of rank {rank}, which add nothing to serving once they are merged."
