class InputError(ValueError):
    """A config, file or argument that cannot be used. The message names it, and the cause."""


class RunError(RuntimeError):
    """A run that could not be placed on the cluster, or that failed once started."""
