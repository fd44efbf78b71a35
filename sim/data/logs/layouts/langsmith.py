"""LangSmith's exports of runs and of their feedback."""

from collections.abc import Iterator
from typing import ClassVar

from sim.data.logs.cells import is_empty
from sim.data.logs.columns import cell
from sim.data.logs.envelopes import parsed, response_in
from sim.data.logs.layouts.base import TraceLayout
from sim.data.rows import Record, UnusableRowError, column_name


class LangSmith(TraceLayout):
    """A run with `inputs` and `outputs`, and the mean of each of its scores in `feedback_stats`."""

    title = "LangSmith"
    marks = ("run_type", "inputs")
    other_columns = ("feedback_stats", "serialized", "events", "extra")
    fields: ClassVar = {"input": ("inputs",), "reply": ("outputs",), "time": ("start_time",)}

    def records(self, row: Record) -> Iterator[Record]:
        if not is_empty(row.get("parent_run_id")) and row["run_type"] != "llm":
            raise UnusableRowError("it is a step of a trace, and no call of a model")
        statistics = parsed(row.get("feedback_stats"))
        scores = {}
        for key, summary in statistics.items() if isinstance(statistics, dict) else ():
            if isinstance(summary, dict):
                mean = summary.get("avg")
                categories = cell(summary, "values")
                scores[column_name(key)] = list(categories or ()) if mean is None else mean
        yield {"outputs": None, **scores, **row}

    def later_feedback(self, row: Record) -> Record | None:
        if "run_id" not in row or "key" not in row:
            return None
        score = row.get("value") if is_empty(row.get("score")) else row["score"]
        feedback = {"comment": row.get("comment")}
        correction = parsed(row.get("correction"))
        if isinstance(correction, dict) and "score" in correction:  # A reviewer has corrected the score.
            score = correction["score"]
        elif isinstance(correction, dict):
            try:
                feedback["correction"] = response_in(correction, "correction").text
            except UnusableRowError:
                feedback["correction_fields"] = correction  # The log then says that they are not read.
        elif not is_empty(correction):
            feedback["correction"] = row["correction"]
        scores = {column_name(str(row["key"])): self.rating(score)}
        return scores | feedback | {"id": row["run_id"], "time": row.get("created_at")}
