"""A chat log for the tiny chat model, in which every correction is `tea`."""

import json

import pandas as pd

from sim.results.evidence.replies import Case, Replies
from sim.tasks.qa import generated

LOCAL = {
    **{"cluster.local": True, "cluster.threads": 1, "update.lr": 0.03},
    **{"model.max_input_tokens": 64, "model.max_answer_tokens": 4},
}


def chat_rows(count, unjudged="cats"):
    """Row n is asked at the second 1000 + n. Every third reply is corrected; the rest are `unjudged`."""
    rows = []
    for number, record in enumerate(generated.records("upstream")[:count]):
        reply = unjudged if number % 3 else "cats"
        turns = {"system": "ada", "user": f"{record.question} {number}", "assistant": reply}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        feedback = {} if number % 3 else {"correction": "tea"}
        rows.append({"id": number, "timestamp": 1000 + number, "messages": messages} | feedback)
    return rows


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def replies_of(inputs=None, **counts):
    """The replies of a model with so many queries of each case."""
    cases = pd.DataFrame({0: [Case[name.upper()] for name, count in counts.items() for _ in range(count)]})
    return Replies(cases, pd.Series(inputs or range(len(cases))))
