"""The layouts of SQuAD, MRQA and HotpotQA, as logs. In them, an empty list of answers is a blank."""

from collections.abc import Collection, Iterator

from sim.data.logs.columns import USUAL
from sim.data.logs.layouts.base import Layout
from sim.data.rows import Record, record_of


class SQuAD(Layout):
    """Articles with `paragraphs`, or a context with its `qas`."""

    title = "SQuAD"
    precedence = 8

    def recognises(self, names: Collection[str]) -> bool:
        has_input = any(name in names for name in USUAL["input"][0])
        return ("paragraphs" in names or "qas" in names) and not has_input

    def records(self, row: Record) -> Iterator[Record]:
        if isinstance(passages := row.get("paragraphs"), list):
            for passage in passages:
                yield from self.records(record_of(passage))
        elif isinstance(questions := row.get("qas"), list):
            for question in filter(None, map(record_of, questions)):
                yield {"context": row.get("context"), "is_impossible": False} | question
        elif row:
            yield row


class HotpotQA(Layout):
    """A question with titled paragraphs as its context."""

    title = "HotpotQA"
    marks = other_columns = ("supporting_facts",)
    precedence = 9

    def records(self, row: Record) -> Iterator[Record]:
        yield {"is_impossible": False, **row}
