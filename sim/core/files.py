"""Writing files so that they are whole and lasting, and private if they may hold users' text."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

RESPONDER = "responder-{}.safetensors"
DRAFT = ".draft"
REQUESTS = "requests.sqlite"
SERVER_STATE, SERVER_LOG, SERVER_ADDRESS = "server.json", "log", "address"
SERVER_INPUTS, SERVER_MODEL = "inputs.json", "base_model"


def server_folder(path: str | Path) -> Path | None:
    """Return the folder of a server, if `path` is that or the folder of its log."""
    path = Path(path).expanduser().absolute()
    folders = [path, path.parent] if path.name == SERVER_LOG else [path]
    return next((folder for folder in folders if (folder / SERVER_STATE).is_file()), None)


def private(path: Path) -> Path:
    """Return `path`, after creating it as an empty file that only its owner can read, unless it exists."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    return path


def make_private(*paths: Path) -> None:
    """Take all permissions on these files and folders from everyone but their owner."""
    for path in paths:
        with suppress(OSError):  # Some mounts have no modes.
            path.chmod(path.stat().st_mode & 0o700)


def write_whole(path: Path, content: bytes | memoryview, lasting: bool = False) -> None:
    """Write a file in one step, so that a reader never meets half of it.

    A new file is private, and one that is replaced keeps its mode. If `lasting`, it is flushed too.
    """
    draft = path.with_name(path.name + DRAFT)
    try:
        private(draft).write_bytes(content)
        with suppress(OSError):
            shutil.copymode(path, draft)
        if lasting:
            flush(draft)
        draft.replace(path)
        if lasting:
            flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def follow_umask(*files: Path) -> None:
    """Give the files of an export the mode that any new file beside them would get."""
    for file in files:
        probe = file.with_name(file.name + DRAFT)  # Python reads the umask only by changing it.
        with suppress(OSError):  # Some mounts have no modes.
            probe.touch()
            shutil.copymode(probe, file)
        probe.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """See that a file, or a folder's list of names, would outlive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def settle(*files: Path) -> None:
    """See that files which another library wrote are private, and would outlive a power cut."""
    make_private(*files)
    for file in files:
        flush(file)


def cache_path(name: str) -> Path:
    """Return the path of an entry in the user's cache."""
    return user_cache_path("evolvesim") / name
