"""ParlAI's text format, as rows in the hub's columns."""

import re
from typing import TextIO

from sim.data.rows import Rows

NUMBERED = re.compile(r"\s*(\d{1,9}) (.*)", re.DOTALL)
OWN_PERSONA, PARTNERS_PERSONA = "your persona:", "partner's persona:"


def parlai_rows(file: TextIO) -> Rows:
    """Yield a row for each exchange in a ParlAI text file, with its place."""
    dialogue = last = 0
    persona: list[str] = []
    history: list[str] = []
    for index, line in enumerate(file, 1):
        if not line.strip():
            continue
        numbered = NUMBERED.fullmatch(line)
        if not numbered:
            raise ValueError(f"line {index} does not start with its number in the dialogue and a space")
        number = int(numbered[1])
        text = numbered[2].rstrip()
        if number not in (1, last + 1):
            expected = f"1 or {last + 1}" if last else "1"
            raise ValueError(f"line {index} has the number {number}, where {expected} should be")
        if number == 1:
            dialogue = dialogue + 1
            persona = []
            history = []
        last = number
        if text.lower().startswith(OWN_PERSONA):
            persona = [*persona, text[len(OWN_PERSONA) :]]
        elif not text.lower().startswith(PARTNERS_PERSONA):
            said, reply, distractors = _exchange(text, index)
            row = {"personality": persona, "history": [*history, said], "candidates": [*distractors, reply]}
            yield f"line {index}", row | {"conv_id": dialogue}
            history = [*history, said, reply]


def _exchange(text: str, index: int) -> tuple[str, str, list[str]]:
    cells = [cell.strip() for cell in text.split("\t")]
    if len(cells) not in (2, 4) or not cells[1]:
        raise ValueError(
            f"line {index} is neither '{OWN_PERSONA} ...' nor an utterance, a tab and the reply, "
            "perhaps with two more tabs and the candidates"
        )
    candidates = [candidate.strip() for cell in cells[3:] for candidate in cell.split("|")]
    if candidates and cells[1] not in candidates:
        raise ValueError(f"on line {index}, the reply is not among the candidates")
    return cells[0], cells[1], candidates
