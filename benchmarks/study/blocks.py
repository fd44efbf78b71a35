"""The tables that the manual shows of the study, each made from a task's saved results."""

from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from benchmarks.study import claims, prediction, saved
from benchmarks.study.runs import COSTS
from sim.core.wording import counted, figure
from sim.metrics.builtin import METRICS
from sim.results.evidence.statistics import interval
from sim.tasks.facts.task import Facts

HEADINGS = {
    metric.name: metric.definition().name.replace(f"({metric.name})", f"(`{metric.name}`)")
    for metric in (*METRICS.values(), *Facts.metrics)
} | {"update_seconds": "Seconds updating", "ms_per_query": "Milliseconds a query"}
HEADINGS["efr_mean"] = f"{HEADINGS['efr']}, mean"
COLUMNS = {
    "intents": ("ukr", "okg", "ekg", "far", "efr_mean", "update_seconds"),
    "qa": ("ukr", "okg", "ekg", "far", "efr_mean"),
    "qaedit": ("kept", "rephrased", "unchanged", "efr_mean", "update_seconds", "ms_per_query"),
    "counterfact": ("kept", "rephrased", "unchanged", "related", "efr_mean", "update_seconds"),
}
"""The columns of each task's table of results."""


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Return a table whose later columns are figures."""
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *rows))


def spread(values: Iterable[float], decimals: int = 1) -> str:
    """Return a mean of seeds, with the half width of its 95% interval unless that rounds to nothing."""
    mean, width = interval(list(values))
    margin = f" ± {width:.{decimals}f}" if round(width, decimals) > 0 else ""
    return figure(mean, decimals=decimals) + margin


def results(task: str) -> str:
    """Return each row's final figures and its cost."""
    rows = [
        [f"`{label}`", *(spread(group[key], 0 if key in COSTS else 1) for key in COLUMNS[task])]
        for label, group in saved.complete(task, "runs").groupby("strategy", sort=False)
    ]
    return markdown(["", *(HEADINGS[key] for key in COLUMNS[task])], rows)


def search(task: str) -> str:
    """Return each row's search: its winner, how the scores lay, and what it cost."""
    rows = []
    for label, group in saved.in_order(task, "trials").groupby("strategy", sort=False):
        best, scores = group[group["rank"] == 1].iloc[0], group["score"]
        values = " ".join(f"`{setting.removeprefix('params.')}`" for setting in best["settings"].split())
        figures = map(figure, (best["score"], scores.median(), scores.min()))
        rows.append([f"`{label}`", values, *figures, f"{group['compute_seconds'].sum() / 60:.0f}"])
    return markdown(["", "The winner", "Its score", "Median", "Lowest", "Minutes"], rows, 2)


def verdicts(task: str) -> str:
    """Return the verdict on each claim whose rows the task has: when tuned, and at the paper's settings."""
    runs = saved.complete(task, "runs")

    def cell(claim: claims.Level | claims.Gap, tag: str) -> str | None:
        values = claims.measured(claim, runs, tag)
        return f"**{claim.verdict(values)}**: {spread(values)}" if values else None

    tags = {"Each strategy tuned": "", "As in the paper": saved.PAPER}
    cells = {claim.text: {name: cell(claim, tag) for name, tag in tags.items()} for claim in claims.CLAIMS}
    table = pd.DataFrame(cells).T.dropna(how="all").dropna(axis=1, how="all").fillna("not run")
    return markdown(["Claim", *table], table.itertuples(), 1 + len(table.columns))


def beside_paper(task: str) -> str:
    """Return the means of the rows that the paper has, each with the paper's figure after it."""
    paper = claims.TABLE_1
    ours = saved.complete(task, "runs").groupby("strategy")[list(paper)].mean()
    rows = [
        [f"`{label}`", *(f"{figure(ours.at[label, key])} ({figure(theirs[key])})" for key in paper)]
        for label, theirs in paper.iterrows()
    ]
    return markdown(["", *(f"`{key.removesuffix('_mean')}`" for key in paper)], rows)


def ranking(task: str) -> str:
    """Return how well one stream orders the rows, after a fifth of it and at its end."""
    fifth, end = prediction.tables(task)
    rows = [
        [name, *(f"{prediction.agreement(table, end, measure):.2f}" for table in (fifth, end))]
        for measure, name in {"lost": "Old skills lost", "gain": "What was learned"}.items()
    ]
    return markdown(["Order by", "After a fifth", "At the end"], rows)


def winner(task: str) -> str:
    """Return how often a few seeds give the advice of all, with every row and without that advice."""
    (fifth, end), plan, rows = prediction.tables(task), saved.plan(task), []
    budget, counts = plan.config.compare.budget, range(1, len(plan.seeds) + 1)
    first = prediction.advised(end, budget)
    for field, left_out in {"All": None, f"All but `{first}`": first}.items():
        short, whole = (table[table["strategy"] != left_out] for table in (fifth, end))
        for when, table in {"After a fifth": short, "At the end": whole}.items():
            cells = (_count(prediction.picks(table, whole, seeds, budget)) for seeds in counts)
            rows.append([field, f"`{prediction.advised(whole, budget)}`", when, *cells])
    return markdown(
        ["Strategies", "Winner", "Chosen", *(counted(count, "seed") for count in counts)], rows, 3
    )


def certainty(task: str) -> str:
    """Return how often the other seeds bear out each thing that `compare` says of its own certainty."""
    (fifth, end), budget = prediction.tables(task), saved.plan(task).config.compare.budget
    is_within, is_clear = end["lost"] <= budget, (end["lost"] - budget).abs() > end["lost_margin"]

    def budget_holds(said: pd.DataFrame, kept: bool = True) -> list[bool]:
        return [holds == kept for holds in prediction.keeps_budget(said, end, budget)]

    checks = {
        "Within the budget, after a fifth of one stream": budget_holds(fifth[fifth["lost"] <= budget]),
        "Clearly within it, at the end of one stream": budget_holds(end[is_within & is_clear]),
        "Within it, but not clearly": budget_holds(end[is_within & ~is_clear]),
        "Clearly over it": budget_holds(end[~is_within & is_clear], kept=False),
        "Over it, but not clearly": budget_holds(end[~is_within & ~is_clear], kept=False),
        "One strategy learns more than another, on one stream": prediction.leads_hold(end, 1),
        "On three, it is not shown to": prediction.leads_hold(end, 3, "unproven"),
        "On three, it does narrowly": prediction.leads_hold(end, 3, "narrow"),
        "On three, it clearly does": prediction.leads_hold(end, 3, "clear"),
    }
    rows = [
        [text, _count(held), f"{100 * sum(held) / len(held):.0f}"] for text, held in checks.items() if held
    ]
    return markdown(["A result", "Borne out at the end of the other streams", "%"], rows)


def _count(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}"


BLOCKS: dict[str, Callable[[str], str]] = {
    block.__name__: block for block in (results, search, verdicts, beside_paper, ranking, winner, certainty)
}
