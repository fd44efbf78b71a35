"""The errors that commands report to their user."""

import re
import sys
from pathlib import Path
from tempfile import TemporaryFile

from cluster.errors import ExplainedError
from sim.core.wording import printable

URL_CREDENTIALS = re.compile(
    r"(?<=://)[^\s/:]*:\S*(?=@)"  # user:password@
    r"|(?:(?<=http://)|(?<=https://))[^\s/]+(?=@)"  # token@
    r"|(?<=[?&;])(?:[\w-]*(?:secret|token|signature|(?:api|access|account)[_-]?key)|key|sig)=[^\s&;]+"
    r"|(?:password|passwd|pwd)(?:=|%3D)[^\s&;]+",  # As in a database's connection string.
    re.IGNORECASE,
)
ISSUED_TOKENS = re.compile(
    r"(?<![\w/])(?:hf_[A-Za-z0-9]{30,}|sk-(?=[\w-]*[A-Z])[\w-]{30,}|(?:Bearer|Basic) [\w.=+/-]{20,})"
)


def without_credentials(text: str) -> str:
    """Return `text` with stars for each password or token that its form gives away."""
    return ISSUED_TOKENS.sub("***", URL_CREDENTIALS.sub("***", text))


class InputError(ExplainedError, ValueError):
    """A config, file or argument that cannot be used.

    Args:
        message: Names it, and the cause. Credentials in it are hidden, and control characters spelt out.

    Example:
        >>> print(InputError("Cannot reach https://ada:secret@example.com."))
        Cannot reach https://***@example.com.
    """

    def __init__(self, message: str) -> None:
        super().__init__(printable(without_credentials(message)))  # Messages quote what the user typed.


class RunError(RuntimeError):
    """A run that could not be placed on the cluster, or that failed once started."""


def require_cache(folder: Path, variable: str) -> None:
    """Raise unless `folder`, which the environment's `variable` moves, can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache {folder}: {error.strerror}. Set {variable} to another folder."
        ) from error


def refuse_windows() -> None:
    """Raise on Windows, where the trainer ranks cannot run."""
    if sys.platform == "win32":
        raise InputError(
            "evolvesim does not run on Windows itself. Use WSL: run `wsl --install`, and work there."
        )
