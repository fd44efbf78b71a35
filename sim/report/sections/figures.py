"""The tables of all metrics, and what each metric means."""

from sim.report.drawing import Canvas
from sim.report.section import Content, Section
from sim.report.subject import Subject
from sim.results.advice.display import show, show_frontier, show_run

TEMPLATE = """
<h2>All figures</h2>
{% for display in displays if display %}{{ parts.display_table(display) }}{% endfor %}
<h3>What the metrics mean</h3>
<dl>
  {% for key, meaning in subject.card.meanings.items() if key in subject.measured %}
  <dt>{{ subject.card.by_key[key].name }}</dt><dd>{{ meaning }}</dd>
  {% endfor %}
</dl>
{% if subject.seed_count > 1 %}
<p class="quiet">The intervals in these tables cover the luck of the stream and of training, not the choice of
test queries.</p>
{% endif %}
"""


def content(subject: Subject, canvas: Canvas) -> Content:
    if not subject.measured:
        return None
    if subject.is_one_run:
        return {"displays": [show_run(subject.first), show_frontier(subject.rows)]}
    return {"displays": show(subject.rows, subject.table, subject.differences)}


SECTION = Section(order=60, template=TEMPLATE, content=content)
