"""Triggers decide when the server asks for an update."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from strategies import plugin


class Trigger(plugin.Plugin):
    """A rule for when to update, which sees only the feedback.

    It needs no saved state: a resumed run repeats the calls to a new one.

    Args:
        options: An instance of its `Options`, from `params.NAME`.

    Example:
        >>> class AnyError(Trigger):
        ...     def reset(self):
        ...         self.has_error = False
        ...     def observe(self, errors):
        ...         self.has_error |= any(errors)
        ...     def is_due(self):
        ...         return self.has_error
        >>> trigger = AnyError(AnyError.Options())
        >>> trigger.reset()
        >>> trigger.observe([False, True])
        >>> trigger.is_due()
        True
    """

    def __init__(self, options: Any) -> None:
        self.options = options

    def reset(self) -> None:
        """Begin anew. It runs at the start, and whenever an update has taken the feedback so far."""

    def observe(self, errors: Sequence[bool]) -> None:
        """Take in an episode's feedback.

        Args:
            errors: For each query whose feedback is due, whether an error was reported.
        """

    def is_due(self) -> bool:
        """Tell whether to update now. It must change nothing, and is not asked while the ranks are busy."""
        raise NotImplementedError("a trigger must define is_due")


class Every(Trigger):
    """Update at a fixed interval of episodes."""

    name = "every"

    class Options(plugin.Options):
        episodes: int = Field(1, ge=1)
        """The episodes from one update to the next."""

    def reset(self) -> None:
        self.episodes = 0

    def observe(self, errors: Sequence[bool]) -> None:
        self.episodes += 1

    def is_due(self) -> bool:
        return self.episodes >= self.options.episodes


class Growth(Trigger):
    """Update at growing intervals: whenever the episodes so far have grown by a share."""

    name = "growth"

    class Options(plugin.Options):
        share: float = Field(0.5, gt=0)
        """The episodes until the next update, as a share of those before the last."""

    episodes = 0

    def reset(self) -> None:
        self.at_last_update = self.episodes

    def observe(self, errors: Sequence[bool]) -> None:
        self.episodes += 1

    def is_due(self) -> bool:
        return self.episodes >= (1 + self.options.share) * self.at_last_update


class Errors(Trigger):
    """Update once enough errors have been reported."""

    name = "errors"

    class Options(plugin.Options):
        count: int = Field(32, ge=1)
        """The reported errors that set off an update."""

    def reset(self) -> None:
        self.count = 0

    def observe(self, errors: Sequence[bool]) -> None:
        self.count += sum(errors)

    def is_due(self) -> bool:
        return self.count >= self.options.count


class ErrorRate(Trigger):
    """Update when the share of reported errors among the latest queries reaches a limit."""

    name = "error_rate"

    class Options(plugin.Options):
        limit: float = Field(0.25, gt=0, le=1)
        """The share of the window that sets off an update."""
        window: int = Field(64, ge=1, le=10_000_000)
        """The queries that the rate is taken over, at most 10,000,000. It fills anew after each update."""

    def reset(self) -> None:
        self.window: deque[bool] = deque(maxlen=self.options.window)

    def observe(self, errors: Sequence[bool]) -> None:
        self.window.extend(errors)

    def is_due(self) -> bool:
        size = self.options.window
        return len(self.window) == size and sum(self.window) / size >= self.options.limit


class Drift(Trigger):
    """Update when River's ADWIN detector finds that the rate of reported errors has risen."""

    name = "drift"

    class Options(plugin.Options):
        delta: float = Field(0.05, gt=0, lt=1)
        """ADWIN's significance. A larger one reacts sooner, and more often to chance."""

    def __init__(self, options: Any) -> None:
        from river.drift import ADWIN  # It takes seconds to import.

        super().__init__(options)
        # It outlives updates, or it would have no earlier rate to compare with.
        self.detector = ADWIN(delta=options.delta, clock=8)

    def reset(self) -> None:
        self.has_risen = False

    def observe(self, errors: Sequence[bool]) -> None:
        for error in errors:
            before = self.detector.estimation
            self.detector.update(int(error))
            self.has_risen |= self.detector.drift_detected and self.detector.estimation > before

    def is_due(self) -> bool:
        return self.has_risen
