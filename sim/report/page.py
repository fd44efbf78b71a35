"""Writing the page: that of a sweep, that of a Fisher, or the sections of a report on runs."""

import time
from collections.abc import Sequence
from pathlib import Path

from sim.core.errors import InputError
from sim.core.files import write_whole
from sim.report import sections
from sim.report.drawing import Canvas
from sim.report.fisher_page import fisher_content
from sim.report.section import sections_in
from sim.report.subject import gather
from sim.report.templates import TEMPLATES, script
from sim.results.fisher import Fisher
from sim.results.saved import load
from sim.results.storage.directory import REPORT
from sim.results.sweep import Sweep


def write_report(directories: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Write one page about saved results, and return its path.

    Args:
        directories: Runs and comparisons of one task, or one sweep or Fisher.
        out: A file or a folder. By default, the page goes into the only directory, or else into this one.
    """
    if out is None:
        alone = len(directories) == 1
        out = Path(directories[0], REPORT) if alone else f"report-{time.strftime('%Y%m%d-%H%M%S')}.html"
    path = Path(out).expanduser().absolute()
    path = path if path.suffix.lower() in (".html", ".htm") else path / REPORT
    # A lone surrogate, which JSON allows in users' text, has no UTF-8.
    page = _render(directories).encode("utf-8", errors="replace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, page)
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from error
    return path


def _render(directories: Sequence[str | Path]) -> str:
    match [load(path) for path in directories]:
        case [Sweep() as sweep]:
            from sim.report.sweep_page import sweep_content  # Only this page needs Optuna.

            return TEMPLATES.get_template("sweep.html").render(sweep_content(sweep))
        case [Fisher() as fisher]:
            return TEMPLATES.get_template("fisher.html").render(fisher_content(fisher))
    subject, canvas = gather(directories), Canvas()
    rendered = [section.render(subject, canvas) for section in sections_in(sections)]
    return TEMPLATES.get_template("page.html").render(
        subject=subject, sections=rendered, **script("search.js")
    )
