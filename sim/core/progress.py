"""Progress, as the layers below the observer report it."""

from collections.abc import Callable

ProgressReport = Callable[[str, float, float], None]
"""A function that takes the name of some work, how much of it is done, and the total."""
