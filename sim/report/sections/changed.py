"""The test queries that went from right to wrong, and from wrong to right."""

import pandas as pd

from sim.data.pools import CALIBRATION
from sim.report.drawing import Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject
from sim.results.run import Run

MOST_LISTED = 500
TEMPLATE = """
<section id="changed">
<h2>The queries that changed</h2>
<p class="quiet">Test queries, with the answer before any update and after the last. Where one has a context,
open it to see that. Each run's <code>held_out.jsonl</code> has them all.</p>
<p hidden class="search">
  <label>Search <input type="search" id="search" placeholder="words of a query or an answer"></label>
  <output id="found"></output>
</p>
{% for label, groups in changed.items() %}
{% set run = subject.samples[label] %}
<details class="row" {{ "open" if changed | length == 1 or label == subject.chosen }}>
  <summary>{{ label }}, seed {{ run.facts.seed }}</summary>
  {% for title, queries in groups.items() %}
  {{ parts.query_table(title, listed(queries), queries | length, run) }}
  {% endfor %}
</details>
{% endfor %}
</section>
"""


def content(subject: Subject, canvas: Canvas) -> Content:
    chosen_first = sorted(subject.samples, key=lambda label: label != subject.chosen)
    by_row = {label: _changed_queries(subject.samples[label]) for label in chosen_first}
    changed = {label: groups for label, groups in by_row.items() if groups}
    return {"changed": changed, "listed": _listed} if changed else None


def _changed_queries(run: Run) -> dict[str, pd.DataFrame]:
    """Return the test queries whose verdict or refusal changed, in those groups that have any."""
    if not {"initial_correct", "correct"} <= set(run.held_out):
        return {}
    tests = run.held_out.dropna(subset=["initial_correct", "correct"])
    tests = tests[tests["set"] != CALIBRATION]
    # One may be in two sets.
    tests = tests[~tests.reindex(columns=["id", "source", "question"]).duplicated()]
    flags = tests.reindex(columns=["agreement", "abstained", "initial_correct", "correct"]).eq(True)
    was_right, is_right = flags["initial_correct"], flags["correct"]
    is_other = tests["prediction"] != tests["initial_prediction"]
    is_lost, stays_wrong = was_right & ~is_right, ~was_right & ~is_right
    groups = {
        "Forgotten: right at first, wrong in the end": is_lost & ~flags["agreement"],
        "Changed: nobody judged these, and the answer is now another": is_lost & flags["agreement"],
        "Fixed: wrong at first, right in the end": ~was_right & is_right,
        "Wrong at first, and wrongly refused in the end": stays_wrong & flags["abstained"] & is_other,
    }
    return {title: tests[chosen] for title, chosen in groups.items() if chosen.any()}


def _listed(queries: pd.DataFrame) -> list[dict]:
    """Return as many of the queries as are listed, from each test set by turns."""
    by_turns = queries.groupby("set").cumcount().sort_values(kind="stable").index
    return queries.loc[by_turns[:MOST_LISTED]].to_dict("records")


SECTION = Section(order=30, template=TEMPLATE, content=content)
