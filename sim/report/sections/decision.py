"""Whether and how to update, and what the reader should be wary of."""

from collections.abc import Iterator

from sim.report.drawing import Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject
from sim.results.advice.steps import SYNTHETIC, is_synthetic

TEMPLATE = """
{% if advice %}
<section id="decision">
  <h2>{{ advice.headline }}</h2>
  {% for line in advice.summary %}<p class="lead">{{ line }}</p>{% endfor %}
  {{ parts.summary([], advice.reasons) }}
  {% if advice.steps %}
  <section class="card" id="next"><h2>What to try next</h2>
    {% for step in advice.steps %}
    <p>{{ step.text }}</p>{% if step.command %}<pre>{{ step.command }}</pre>{% endif %}
    {% endfor %}
  </section>
  {% endif %}
  {% if advice.logged %}{{ parts.display_table(advice.logged) }}{% endif %}
  {% if advice.table %}{{ parts.display_table(advice.table) }}{% endif %}
</section>
{% endif %}
{{ parts.summary(cautions, {}) }}
"""


def content(subject: Subject, canvas: Canvas) -> Content:
    return {"advice": subject.advice, "cautions": list(dict.fromkeys(_cautions(subject)))}


def _cautions(subject: Subject) -> Iterator[str]:
    for label, runs in subject.rows.items():
        for run in runs:
            if not run.completed:
                yield f"{label}, seed {run.facts.seed}: {run.facts.status}. {run.facts.error or ''}"
    if subject.baseline is None:
        yield "These runs differ in model, data, stream or test, so no paired differences are given."
    releases = sorted({run.facts.versions["evolvesim"] for run in subject.runs})
    if len(releases) > 1:
        yield f"These runs are from evolvesim {' and '.join(releases)}, whose rules may differ."
    for run in subject.runs:
        if is_synthetic(run):
            yield SYNTHETIC
        yield from run.facts.warnings


SECTION = Section(order=10, template=TEMPLATE, content=content)
