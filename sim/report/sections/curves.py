"""The main pictures: what was learned and forgotten, when, and at what cost in the other."""

from functools import partial

import pandas as pd

from sim.core.wording import capitalised, counted, figure
from sim.report.charts import draw_curves, draw_metrics
from sim.report.drawing import NUMBER, Canvas, Pen
from sim.report.section import Content, Section
from sim.report.subject import Subject
from sim.results.run import Run

MOST_CURVES_AT_FIRST = 8
MOST_POINTS_WITH_FROZEN = 6
TEMPLATE = """
<div class="curves">
{% if pens | length > 1 %}
<style>
{% for pen in pens.values() %}
body:has(#show-{{ pen.index }}:not(:checked)) [id^="row-{{ pen.index }}-"] { display: none; }
{% endfor %}
</style>
<div class="legend">
  {% for label, pen in pens.items() %}
  <label>
    <input type="checkbox" id="show-{{ pen.index }}" {{ "checked" if label in shown }}>
    <span class="swatch" style="border-top: 3px {{ pen.dash }} {{ pen.colour }}"></span>
    {% if "trade_offs" in charts %}<small>{{ loop.index }}</small> {% endif %}{{ label }}
  </label>
  {% endfor %}
</div>
{% endif %}
{% for group, (heading, text) in texts.items() %}
{{ parts.chart_section(charts, group, heading, text) }}
{% endfor %}
</div>
"""


def content(subject: Subject, canvas: Canvas) -> Content:
    draw_metrics(canvas, "metrics", subject, subject.card.headline)
    if len(subject.rows) > 2:
        _trade_offs(canvas, subject)
    _sources(canvas, subject)
    _frontiers(canvas, subject)
    if not canvas.sections:
        return None
    pens = {label: Pen(index) for index, label in enumerate(subject.rows)}
    shown = [*list(pens)[:MOST_CURVES_AT_FIRST], subject.chosen]
    return {"pens": pens, "shown": shown, "texts": _texts(subject)}


def _texts(subject: Subject) -> dict[str, tuple[str, str]]:
    """Return the heading of each group of charts, and the text under it."""
    episode = subject.card.episode
    trade_offs = "The final models, numbered as in the legend. Among many, one with no updates is left out."
    if "ekg" in subject.measured:
        trade_offs += (
            " A model that always declines would decline every unanswerable query, so read that beside its "
            "old skills and its wrong refusals."
        )
    return {
        "metrics": (
            f"What was learned and forgotten, over the {episode}s",
            f"Each is measured after that {episode}'s update. {capitalised(episode)} 0 is the model as it "
            "was deployed.",
        ),
        "trade_offs": ("What learning costs in forgetting", trade_offs),
        "sources": (
            "Source by source",
            "The accuracy on each source's test queries, which are the same at every evaluation. A fall "
            f"after a rise is something learned and then lost. {_by_source(subject)}",
        ),
        "frontiers": (
            "Has it learned when to decline?",
            "Each curve is a final model, made ever more ready to decline; its dot is how it serves. A model "
            "has learned when to decline only if its curve lies above the deployed model's, which has the "
            "colour of the text. Each seed has a curve.",
        ),
    }


def _by_source(subject: Subject) -> str:
    """Return sentences that rank the rows by their last accuracy, with every source counted alike."""
    curves = {
        label: pd.concat(tables).groupby("episode")["accuracy"].mean()
        for label, runs in subject.rows.items()
        if (tables := [run.sources for run in runs if run.completed and len(run.sources)])
    }
    if not (curves and subject.baseline):
        return ""
    ranked = sorted(curves, key=lambda label: -curves[label].iloc[-1])
    listed = ", ".join(f"{label} {figure(curves[label].iloc[-1])}%" for label in ranked)
    first = figure(curves[ranked[0]].iloc[0])
    return (
        f"With every source counted alike, the accuracy was {first}% at first. In the end it was: {listed}."
    )


def _trade_offs(canvas: Canvas, subject: Subject) -> None:
    card = subject.card
    # A model that never changes lies far from the others, and would crowd them into a corner.
    moving = subject.table.query("update_steps > 0")
    table = moving if len(moving) > MOST_POINTS_WITH_FROZEN else subject.table
    for learned in card.learning:
        x, y, title = card.kept.key, learned.key, f"{capitalised(learned.title)}, against {card.kept.title}"
        with canvas.chart("trade_offs", title, height=3.3) as axes:
            for index, row in table.dropna(subset=[x, y]).iterrows():
                layer = {"zorder": 3 + index}
                axes.plot(
                    row[x], row[y], "o", ms=11, mec="white", mew=0.5, **canvas.marks(Pen(index)) | layer
                )
                number = canvas.marks(Pen(index)) | layer | NUMBER
                axes.text(row[x], row[y], str(index + 1), **number)
            axes.set(xlabel=card.kept.label, ylabel=learned.label)
            axes.margins(0.1)


def _frontiers(canvas: Canvas, subject: Subject) -> None:
    runs = [
        (Pen(index), run)
        for index, row in enumerate(subject.rows.values())
        for run in row
        if len(run.margins)
    ]
    for x in ("ukr", "far"):
        if not runs or runs[0][1].frontier[x].isna().all():
            continue
        across, up = subject.card.by_key[x], subject.card.by_key["ekg"]
        with canvas.chart(
            "frontiers", f"{capitalised(up.title)}, against {across.title}", height=3.3
        ) as axes:
            axes.plot(x, "ekg", data=runs[0][1].frontier.query("model == 'initial'"), color="black", zorder=3)
            for pen, run in runs:
                style = canvas.line(pen)
                style |= {"marker": None, "linewidth": 1}
                axes.plot(x, "ekg", data=run.frontier.query("model == 'final'"), **style)
                axes.plot(run.table["final"][x], run.table["final"]["ekg"], "o", ms=5, **canvas.marks(pen))
            axes.set(xlabel=across.label, ylabel=up.label)


def _sources(canvas: Canvas, subject: Subject) -> None:
    def of_source(name: str, role: str, run: Run) -> pd.DataFrame:
        table = run.sources.reindex(columns=["episode", "source", "role", "accuracy"])
        return table[table["source"].eq(name) & table["role"].eq(role)]

    rows = (row for run in subject.runs for row in run.sources.to_dict("records"))
    for (name, role), size in {(row["source"], row["role"]): row["size"] for row in rows}.items():
        with canvas.chart("sources", f"{name} ({role}, {counted(size, 'sample')})") as axes:
            draw_curves(canvas, axes, subject, partial(of_source, name, role), "accuracy")
            axes.set(ylim=(-3, 103), ylabel="%")


SECTION = Section(order=20, template=TEMPLATE, content=content)
