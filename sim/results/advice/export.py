"""Tables as CSV, Markdown and LaTeX. In each, users' text stays text."""

import re
from collections.abc import Callable

import pandas as pd

from sim.core.wording import as_markdown_text
from sim.results.advice.display import Display, show
from sim.results.advice.tables import show_logged
from sim.results.comparison import Comparison

FORMULA_START = re.compile(r"^(?=\s*[=+\-@])")
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
}


def write_tables(comparison: Comparison) -> None:
    """Write a comparison's tables into its directory, as CSV, Markdown and LaTeX."""
    displays = show(comparison.runs, comparison.table, comparison.differences)
    if against_logged := show_logged(comparison.runs):
        displays.append(against_logged)
    files = {
        "table.csv": as_csv(comparison.table),
        "differences.csv": as_csv(comparison.differences),
        "table.md": "\n".join(map(as_markdown, displays)),
        "table.tex": "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n".join(map(as_latex, displays)),
    }
    for name, text in files.items():
        (comparison.path / name).write_text(text, encoding="utf-8")


def as_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV, with a quote mark before any text that would start a formula."""
    inert = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        inert[name] = [
            FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell for cell in table[name]
        ]
    return inert.to_csv(index=False, lineterminator="\n")


def as_markdown(display: Display) -> str:
    """Return a table with its caption, in Markdown."""
    table = _escaped(display, as_markdown_text)
    alignment = ["left", *["right"] * (len(table.columns) - 1)]
    text = table.to_markdown(index=False, colalign=alignment, disable_numparse=True)
    return f"{as_markdown_text(display.caption)}\n\n{text}\n"


def as_latex(display: Display) -> str:
    """Return a table with its caption, in LaTeX, scaled to the width of a line."""

    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX))  # pandas' own leaves <, >, |, [ and * to LaTeX.

    table = _escaped(display, escape)
    tabular = table.to_latex(index=False, column_format="l" + "r" * (len(table.columns) - 1)).strip()
    caption, scaled = (
        rf"\caption{{{escape(display.caption)}}}",
        rf"\resizebox{{\linewidth}}{{!}}{{{tabular}}}",
    )
    return "\n".join([r"\begin{table}", caption, scaled, r"\end{table}", ""])


def _escaped(display: Display, escape: Callable[[str], str]) -> pd.DataFrame:
    return pd.DataFrame(display.lines(), columns=list(map(escape, display.header))).map(escape)
