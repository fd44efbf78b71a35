"""Numbers and text as people read them."""

import json
import math
import re

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""All control characters but the tab and the line break."""


def printable(text: str) -> str:
    """Spell out the control characters of `text`, which a terminal would obey."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def as_markdown_text(text: str) -> str:
    """Escape what Markdown would take for markup."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def as_typed(value: object) -> str:
    """Return a setting's value as it is typed after `key=`."""
    return json.dumps(value, default=str).strip('"')


def figure(value: float | None, missing: str = "–", signed: bool = False, decimals: int = 1) -> str:
    """Format a number for display, or return `missing` for None or NaN."""
    if value is None or math.isnan(value):
        return missing
    form = f".{decimals}f" if abs(value) < 1e6 else ".3g"
    return format(value, f"+z{form}" if signed else f"z{form}")


def duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours, whichever reads best."""
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7170 else f"{seconds / 3600:.1f} h"


def capitalised(text: str) -> str:
    """Return `text` with a capital at its start, and the rest as it is."""
    return text[:1].upper() + text[1:]


def counted(count: int, singular: str, plural: str = "") -> str:
    """Return a count with its noun, such as `1 step` or `1,200 steps`."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
