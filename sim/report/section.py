"""What a section of the report on runs is, and how the page finds them."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from markupsafe import Markup

from sim.report.drawing import Canvas
from sim.report.subject import Subject
from sim.report.templates import TEMPLATES

Content = Mapping[str, Any] | None
"""The variables of a section's template, or None if the section has nothing to show."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """A part of the report. Each file in `sections/` defines one, as `SECTION`.

    Args:
        order: Its place on the page, the lowest first.
        template: Its HTML, in Jinja, which escapes every value. It gets `subject`, the `charts` drawn so
            far, and the macros of `parts.html` as `parts`.
        content: Returns the template's other variables, from the saved runs. It may draw on the canvas.
        task: If given, only runs of this task get the section, or of a task that extends it.
    """

    order: int
    template: str
    content: Callable[[Subject, Canvas], Content]
    task: str | None = None

    def render(self, subject: Subject, canvas: Canvas) -> Markup:
        """Return its HTML, which is empty if it does not apply."""
        if self.task and self.task not in subject.first.facts.task_lineage:
            return Markup()
        content = self.content(subject, canvas)
        if content is None:
            return Markup()
        shared = {
            "subject": subject,
            "charts": canvas.sections,
            "parts": TEMPLATES.get_template("parts.html").module,
        }
        return Markup(TEMPLATES.from_string(self.template, globals=shared).render(content))


def sections_in(package: ModuleType) -> list[Section]:
    """Return the section of each file in `package`, in their order on the page."""
    files = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return sorted((import_module(file.name).SECTION for file in files), key=lambda section: section.order)
