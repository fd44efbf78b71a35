"""The metric keys, and what each means. docs/method.md defines them."""

METRICS = {
    "efr": "errors fixed by their own update",
    "ukr": "upstream test set",
    "ekr": "unanswerable queries seen",
    "ekg": "held-out unanswerable questions",
    "okr": "OOD queries seen",
    "okg": "held-out OOD questions",
    "csr": "all queries, as they were served",
    "far": "false abstentions (lower is better)",
}
Metrics = dict[str, float | None]
"""Percentages by key; None for one that was not measured, or whose set is empty."""


def percent(outcomes: list[bool]) -> float | None:
    return 100 * sum(outcomes) / len(outcomes) if outcomes else None
