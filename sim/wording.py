"""Numbers as people read them."""

import math


def figure(value: float | None, missing: str = "–", signed: bool = False, decimals: int = 1) -> str:
    if value is None or math.isnan(value):
        return missing
    form = f".{decimals}f" if abs(value) < 1e6 else ".3g"
    return format(value, f"{'+' * signed}z{form}")


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7170 else f"{seconds / 3600:.1f} h"


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
