"""A comparison's tables as CSV, Markdown and LaTeX. In each, users' text stays text."""

import re
from collections.abc import Sequence

from sim.results.comparison import Comparison
from sim.results.display import Display, show
from sim.results.spreadsheet import as_csv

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
    displays = show(comparison.runs, comparison.table, comparison.differences)
    files = {
        "table.csv": as_csv(comparison.table),
        "differences.csv": as_csv(comparison.differences),
        "table.md": "\n".join(map(as_markdown, displays)),
        "table.tex": "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n".join(map(as_latex, displays)),
    }
    for name, text in files.items():
        (comparison.path / name).write_text(text, encoding="utf-8")


def as_markdown(display: Display) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |\n"

    rule = ["---", *["---:"] * (len(display.header) - 1)]
    return f"{escape(display.caption)}\n\n" + "".join(map(line, [display.header, rule, *display.lines()]))


def as_latex(display: Display) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    lines = [
        r"\begin{table}",
        rf"\caption{{{escape(display.caption)}}}",
        rf"\resizebox{{\linewidth}}{{!}}{{\begin{{tabular}}{{l{'r' * (len(display.header) - 1)}}}",
        r"\toprule",
        line(display.header),
        r"\midrule",
        *map(line, display.lines()),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
