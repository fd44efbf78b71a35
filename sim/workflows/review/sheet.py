"""From a log to a review sheet on disk. In it, users' text stays text."""

from collections import Counter
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from sim.config.layers import Overrides, flatten, read_overrides
from sim.config.schema import located_model
from sim.core.errors import InputError
from sim.core.files import write_whole
from sim.core.samples import Sample
from sim.data.logs.audit import CHOSEN, RANDOM, SheetKeys
from sim.data.logs.times import time_order
from sim.runtime.observer import Observer
from sim.workflows.inspection import open_log
from strategies.matching.names import ENCODER

MOST_ROWS = 100_000
LONGEST_CELL = 32_000
"""Excel refuses a longer text. Only the ids and the two columns to fill in are read back."""
WIDTHS = {"question": 60, "context": 40, "reply": 50, "correct": 9, "answer": 40, "users_said": 30}


def write_review(
    path: str | Path, count: int, out: str | Path, overrides: Overrides, observer: Observer
) -> Counter[str]:
    """Write a sheet of a log's queries that are most worth labelling, and count them by their reason.

    Args:
        path: The log.
        count: The most queries to list.
        out: A new `.xlsx` or `.csv` file.
        overrides: How the log is read, and as `model.name` another sentence encoder than the default.
        observer: Receives the progress and the log's warnings.
    """
    file = Path(out).expanduser().absolute()
    if not 1 <= count <= MOST_ROWS:
        raise InputError(f"--count is {count}, and must be from 1 to {MOST_ROWS:,}.")
    if file.suffix.lower() not in WRITERS or not file.parent.is_dir():
        raise InputError(f"--out {out} must end in .xlsx or .csv, and be in a folder that exists.")
    if file.exists():
        raise InputError(f"{file} already exists, and may hold labels. Give --out a new file.")
    log = open_log(path, overrides)
    log.awaits_feedback = True
    observer.stage("Reading the log")
    samples, sheet_keys = [entry.sample for _, entry in log.entries()], SheetKeys()
    keys = {id(sample): sheet_keys.of_next(sample) for sample in samples}
    for warning in log.warnings():
        observer.warn(warning)

    observer.stage("Ranking its queries")
    from sim.models.sentences import sentence_encoder  # Bad input need not wait for torch.
    from sim.workflows.review.choosing import choose

    name = located_model(str(flatten(read_overrides(overrides)).get("model.name", ENCODER)))
    ordered = [samples[place] for place in time_order([sample.time for sample in samples])]
    chosen = choose(ordered, count, sentence_encoder(name, "model.name").embeddings)
    if not chosen:
        raise InputError(
            f"Every query of {path} has its right answer, so --count {count} finds none to list."
        )
    rows = [_row(sample, reason, keys[id(sample)]) for sample, reason in chosen]
    try:
        write_whole(file, WRITERS[file.suffix.lower()](rows))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from error
    return Counter(reason for _, reason in chosen)


def _row(sample: Sample, reason: str, key: str) -> dict[str, str]:
    said = []
    if sample.judged:
        said.append(
            "liked it" if sample.logged in sample.answers else f"wanted: {' | '.join(sample.answers)}"
        )
    elif sample.rejected:
        said.append("disliked it")
    if sample.comment:
        said.append(f"wrote: {sample.comment}")
    texts = {
        "question": sample.question,
        "context": sample.context,
        "reply": sample.logged or "",
        "correct": "",
        "answer": "",
        "users_said": "; ".join(said),
        "why": reason,
        "id": (RANDOM if reason == "random" else CHOSEN) + key,
    }
    return {column: text[:LONGEST_CELL] for column, text in texts.items()}


def _as_csv(rows: Sequence[dict[str, str]]) -> bytes:
    import pandas as pd

    from sim.results.advice.export import as_csv

    return as_csv(pd.DataFrame(rows)).encode("utf-8-sig")  # Excel needs the mark to read UTF-8.


def _as_workbook(rows: Sequence[dict[str, str]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment

    book = Workbook()
    sheet: Any = book.active
    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, texts in enumerate([list(rows[0]), *(row.values() for row in rows)], 1):
        for column, text in enumerate(texts, 1):
            cell = sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub(" ", text))
            # Or `=A1` would be a formula, and an answer that is typed as `007` would become a number.
            cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
    for header in sheet[1]:
        sheet.column_dimensions[header.column_letter].width = WIDTHS.get(header.value, 16)
    sheet.freeze_panes = "A2"
    book.save(content := BytesIO())
    return content.getvalue()


WRITERS = {".xlsx": _as_workbook, ".csv": _as_csv}
