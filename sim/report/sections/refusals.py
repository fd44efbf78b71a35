"""The updates that the gate refused."""

from typing import Any

from sim.core.wording import figure
from sim.report.drawing import Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject

TEMPLATE = """
<h2>What the gate refused</h2>
<p class="quiet">Each of these did too badly at the gate or in its trial, and was rolled back.</p>
<div class="scroll long"><table id="refusals">
  <thead><tr><th>Strategy</th>
    {% for name in header %}<th class="number">{{ name }}</th>{% endfor %}</tr></thead>
  {% for label, cells in lines %}
  <tr><th>{{ label }}</th>{% for cell in cells %}<td class="number">{{ cell }}</td>{% endfor %}</tr>
  {% endfor %}
</table></div>
"""
HEADER = (
    "Seed",
    "Update of episode",
    "Errors in it",
    "Accuracy",
    "Needed",
    "On questions that are",
    "Regressions (nfr)",
)


def content(subject: Subject, canvas: Canvas) -> Content:
    lines = [
        (label, [run.facts.seed, update["episode"], update["errors"], *_cause(update)])
        for label, runs in subject.rows.items()
        for run in runs
        for update in run.updates.to_dict("records")
        if update["refused"]
    ]
    return {"header": HEADER, "lines": lines} if lines else None


def _cause(update: dict[Any, Any]) -> list[str]:
    if update.get("trial") == "rejected":
        return [figure(None), figure(None), "live traffic", figure(None)]
    return [
        figure(update.get("gate_accuracy"), "diverged"),
        figure(update["gate_floor"] if update.get("gate_floor", 0) > 0 else None),
        update.get("gate_kind", figure(None)),
        figure(update.get("gate_nfr")),
    ]


SECTION = Section(order=50, template=TEMPLATE, content=content)
