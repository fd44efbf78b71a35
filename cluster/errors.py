"""The errors of placing and training a run."""


class ExplainedError(Exception):
    """An error whose message already tells the user the cause."""


class CapacityError(ExplainedError):
    """The cluster cannot be reached, or cannot hold the run."""


class TrainingError(ExplainedError):
    """An update failed, for a cause that the message explains."""


class DivergedError(TrainingError):
    """A loss, gradient or weight is not finite."""


class MemoryFullError(TrainingError):
    """An allocation failed."""


class ProcessDiedError(TrainingError):
    """An actor ran out of memory or lost its node, so another try may succeed."""


class UnsavableError(TrainingError):
    """A strategy holds something that no checkpoint can. The ranks are still in step."""
