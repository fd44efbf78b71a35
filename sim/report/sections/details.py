"""What few readers need, folded away: more pictures, and each row's first errors and settings."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from sim.config.schema import WORKFLOW_SECTIONS
from sim.core.errors import without_credentials
from sim.core.samples import KINDS
from sim.models.anatomy import place_of
from sim.report.charts import draw_curves, draw_metrics, logarithmic_if_wide, tables_by_row
from sim.report.drawing import COLOURS, Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject
from sim.results.run import Run
from sim.results.writer import as_yaml

PENALTY, RECORDED = "penalty_norm.", "recorded."
SHOWN_OF_A_KIND = 2
TEMPLATE = """
<h2 class="on-screen">Details</h2>
{% if charts %}
<details class="row" id="diagnostics">
<summary>More pictures: other metrics, weights, gradients and the stream</summary>
{% for group, (heading, text) in texts.items() %}
{{ parts.chart_section(charts, group, heading, text, "h3") }}
{% endfor %}
</details>
{% endif %}
{% for label, run in subject.samples.items() %}
<details class="row">
  <summary>First errors and settings of {{ label }}</summary>
  {% set shown, total = first_errors(run) %}
  {% if shown %}{{ parts.query_table("First live errors of each kind", shown, total, run) }}{% endif %}
  <h3>Settings</h3><pre>{{ settings(run) }}</pre>
</details>
{% endfor %}
"""


def content(subject: Subject, canvas: Canvas) -> Content:
    card = subject.card
    draw_metrics(canvas, "other_metrics", subject, [key for key in card.by_key if key not in card.headline])
    _weight_shift(canvas, subject)
    _gradients(canvas, subject)
    _recorded(canvas, subject)
    _stream(canvas, subject)
    order = "In the order of the log. " if subject.first.config["stream"].get("log") else ""
    texts = {
        "other_metrics": ("The other metrics", "The colours are those of the legend above."),
        "shift": (
            "How far the weights moved",
            "By layer: the embeddings, then each block. With LoRA, these are the adapters' weights.",
        ),
        "gradients": (
            "Gradient conflict",
            "A step conflicts when the gradient on the errors points against that on the replayed examples. "
            "A penalty matters only where its norm comes near the loss's.",
        ),
        "recorded": ("The strategies' own figures", "Each is a mean over one update."),
        "stream": ("The stream", f"{order}The stream does not depend on the strategy."),
    }
    return {"texts": texts, "first_errors": _first_errors, "settings": _settings}


def _first_errors(run: Run) -> tuple[list[dict], int]:
    """Return a run's first live errors of each kind, and how many it made in all."""
    if run.queries.empty:
        return [], 0
    errors = run.queries[run.queries["correct"].eq(False)]
    first = [errors[errors["kind"] == kind].head(SHOWN_OF_A_KIND) for kind in KINDS]
    return pd.concat(first).to_dict("records"), len(errors)


def _settings(run: Run) -> str:
    settings = {name: value for name, value in run.config.items() if name not in WORKFLOW_SECTIONS}
    return without_credentials(as_yaml(settings))


def _weight_shift(canvas: Canvas, subject: Subject) -> None:
    with canvas.chart(
        "shift", "Mean absolute change of a weight, from the first version to the last", wide=True
    ) as axes:
        for pen, table in tables_by_row(subject, lambda run: run.weight_shift):
            layers = table.assign(
                total=table["mean_shift"] * table["size"],
                layer=table["parameter"].map(lambda name: place_of(name).block),
            )
            sums = layers.groupby("layer", sort=False)[["total", "size"]].sum()
            order = sorted(sums.index, key=lambda layer: layer == "other")
            axes.plot(order, (sums["total"] / sums["size"])[order].to_numpy(), **canvas.line(pen))
        axes.set_ylim(bottom=0)
        axes.tick_params("x", labelrotation=45)


def _stream(canvas: Canvas, subject: Subject) -> None:
    run = max(subject.runs, key=lambda run: len(run.queries))
    if run.queries.empty:
        return
    kinds = list(dict.fromkeys([*KINDS, *run.queries["kind"]]))
    counts = pd.crosstab(run.queries["episode"], run.queries["kind"])
    episodes = range(counts.index[0], counts.index[-1] + 1)
    counts = counts.reindex(index=episodes, columns=kinds, fill_value=0)
    edges = [episode - 0.5 for episode in (*episodes, episodes.stop)]
    with canvas.chart("stream", f"Queries of each kind, with seed {run.facts.seed}", wide=True) as axes:
        tops = counts.cumsum(axis=1)
        # One shape for each kind, since a bar for each episode would take a long run seconds to draw.
        for kind, colour in zip(kinds, ("#bbbbbb", *COLOURS), strict=False):
            below = tops[kind] - counts[kind]
            axes.stairs(tops[kind], edges, baseline=below, fill=True, label=kind, color=colour)
        axes.set(xlabel="episode", ylabel="queries")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(ncols=len(kinds), loc="lower center", bbox_to_anchor=(0.5, 1))


def _gradients(canvas: Canvas, subject: Subject) -> None:
    penalties = sorted({name for run in subject.runs for name in run.updates if name.startswith(PENALTY)})
    titles = {
        "conflict": "Share of steps on which errors and replay conflict",
        "cosine": "Cosine of the two gradients",
        "loss_norm": "Norm of the loss's gradient",
        **{name: f"Norm of the gradient of {name.removeprefix(PENALTY)}'s penalty" for name in penalties},
    }
    for key, title in titles.items():
        with canvas.chart("gradients", title) as axes:
            draw_curves(canvas, axes, subject, lambda run: run.updates, key)
            if "norm" in key:
                logarithmic_if_wide(axes)


def _recorded(canvas: Canvas, subject: Subject) -> None:
    for key in sorted({name for run in subject.runs for name in run.updates if name.startswith(RECORDED)}):
        with canvas.chart("recorded", key.removeprefix(RECORDED)) as axes:
            draw_curves(canvas, axes, subject, lambda run: run.updates, key)


SECTION = Section(order=70, template=TEMPLATE, content=content)
