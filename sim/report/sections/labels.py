"""The labels that a classifier lost, and those that it is worst at."""

from collections.abc import Sequence

import pandas as pd

from sim.core.wording import counted, figure
from sim.metrics.by_label import by_label
from sim.report.drawing import Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject
from sim.results.evidence.statistics import completed_rows
from sim.results.run import Run

SHOWN = 8
MISTAKES_SHOWN = 3
TEMPLATE = """
<section id="labels">
<h2>Labels, and what they are now mistaken for</h2>
<p class="quiet">The accuracy on each label's test queries, in percent
  {{- ", as a mean of the seeds" if subject.seed_count > 1 }}. With few queries, one answer moves it far.</p>
{% for label, tables in rows.items() %}
<details class="row" {{ "open" if subject.rows | length == 1 or label == subject.chosen }}>
  <summary>{{ label }}</summary>
  {% for title, lines in tables.items() %}
  <h3>{{ title }}</h3>
  <div class="scroll"><table>
    <thead><tr><th>Label</th>
      {% for name in ("Test queries", "Before", "After") %}<th class="number">{{ name }}</th>{% endfor %}
      <th>Now mistaken for</th></tr></thead>
    {% for name, figures, mistakes in lines %}
    <tr><th>{{ name }}</th>
      {% for cell in figures %}<td class="number">{{ cell }}</td>{% endfor %}<td>{{ mistakes }}</td></tr>
    {% endfor %}
  </table></div>
  {% endfor %}
</details>
{% endfor %}
</section>
"""

Line = tuple[str, list[str], str]
"""A label, its figures, and what it is mistaken for."""


def content(subject: Subject, canvas: Canvas) -> Content:
    by_row = {label: _tables(runs) for label, runs in completed_rows(subject.rows).items()}
    rows = {label: tables for label, tables in by_row.items() if tables}
    return {"rows": rows} if rows else None


def _tables(runs: Sequence[Run]) -> dict[str, list[Line]]:
    labels = by_label([run.held_out for run in runs], runs[0].config["model"]["abstention"])
    has_lost = labels["lost"] > 0
    weak = labels[~has_lost & (labels["final"] < 100)]
    weak = weak.iloc[((weak["final"] - 100) * weak["size"]).argsort(kind="stable")]
    tables = {
        f"Suffered most ({has_lost.sum():,} of {counted(len(labels), 'label')} got worse)": labels[has_lost],
        "No worse, but not always right": weak,
    }
    return {title: _lines(table) for title, table in tables.items() if len(table)}


def _lines(labels: pd.DataFrame) -> list[Line]:
    lines = []
    for row in labels.head(SHOWN).to_dict("records"):
        figures = [f"{row['size']:,}", figure(row["initial"]), figure(row["final"])]
        mistakes = [f"{name} ({share:.0f}%)" for name, share in row["mistaken_for"].items()]
        lines.append((row["label"], figures, ", ".join(mistakes[:MISTAKES_SHOWN])))
    return lines


SECTION = Section(order=40, template=TEMPLATE, content=content, task="classify")
