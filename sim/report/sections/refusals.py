"""The updates that the gate refused."""

from sim.core.wording import figure
from sim.report.drawing import Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject

TEMPLATE = """
<h2>What the gate refused</h2>
<p class="quiet">Each of these updates did too badly on the calibration questions, and was rolled back.</p>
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
        (
            label,
            [
                run.facts.seed,
                update["episode"],
                update["errors"],
                figure(update["gate_accuracy"], "diverged"),
                figure(update["gate_floor"] if update["gate_floor"] > 0 else None),
                update["gate_kind"],
                figure(update.get("gate_nfr")),
            ],
        )
        for label, runs in subject.rows.items()
        for run in runs
        for update in run.updates.to_dict("records")
        if update["refused"]
    ]
    return {"header": HEADER, "lines": lines} if lines else None


SECTION = Section(order=50, template=TEMPLATE, content=content)
