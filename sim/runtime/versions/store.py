"""The version store: a run's checkpoints, a server's versions, and the final state of a run."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import disk_usage, rmtree
from typing import Any

from cluster.folders import SHARDS, Folder
from cluster.rank import SavedResponder
from cluster.training.snapshot import DamagedError, Snapshot
from sim.core.files import DRAFT, flush, settle
from sim.resolve.load import Parts, responds
from sim.results.storage.migrations import FORMAT, check_format, read_snapshot
from sim.runtime.versions.responders import read_responders, write_responders
from sim.runtime.versions.version import Version

SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Lineage:
    """Where a version comes from."""

    number: int
    parent: int | None
    """The version that it was trained from, or None for version 0."""
    learned: Sequence[int]
    """The ids of the replies whose right answers it has learned, and its parent has not."""


@dataclass(frozen=True)
class StoredVersion:
    """A version, with the state in which the ranks made it."""

    trainer: Snapshot
    lineage: Lineage | None = None
    """None if the release that stored it did not record that."""
    responders: Sequence[SavedResponder] = ()
    """Its responders, where they are kept with it. The ranks can make them again from `trainer`."""
    progress: Any = None
    """In a checkpoint, where the run stood: dataclasses and plain values going in, and JSON coming out."""

    @property
    def has_weights(self) -> bool:
        """Whether its weights have been trained, and so are not those of f_0."""
        return "weights" in self.trainer.tree

    def inherited(self, parts: Parts) -> Sequence[SavedResponder]:
        """Return the responders that stay as they are, since none of `parts` goes on making them."""
        tree = self.trainer.tree
        goes_on = any(name in tree["parts"] and responds(part) for name, (part, _) in parts.items())
        return self.responders[: tree.get("inherited", 0)] if goes_on else self.responders

    def over(self, other: Version, number: int) -> Version:
        """Return it as it serves. It takes the weights that are never trained from `other`."""
        weights = self.trainer.weights() if self.has_weights else ()
        task_state = self.trainer.decode(self.trainer.tree.get("task"))
        return replace(other.successor(weights, self.responders, task_state), number=number)


def episode_name(episode: int) -> str:
    """Return the name of the version that is stored after this episode."""
    return f"episode-{episode:06}"


class VersionStore:
    """A folder of versions, each under a name.

    The ranks write their shards into `NAME.shards/`. Then `NAME.safetensors` gets all else and the shards'
    checksums, in one step. So a version is either whole or absent, even after a power cut.

    Args:
        folder: Where the versions are.
        strategy: The parts that made any of their responders.
    """

    def __init__(self, folder: Path, strategy: str = "") -> None:
        self._folder, self._strategy = folder, strategy

    def file(self, name: str) -> Path:
        return self._folder / f"{name}{SUFFIX}"

    def names(self) -> list[str]:
        """Return the names of the versions in it, in order."""
        return sorted(file.stem for file in self._folder.glob(f"*{SUFFIX}"))

    def save(self, name: str, take: Callable[[Folder], StoredVersion | None]) -> bool:
        """Store the version that `take` returns, if any, and tell whether there was one.

        Args:
            name: What to store it under, in place of any version of that name.
            take: Is given an empty folder for the ranks' shards.
        """
        file = self.file(name)
        shards, draft = file.with_suffix(SHARDS), file.with_suffix(DRAFT)
        file.unlink(missing_ok=True)
        version = take(Folder.empty(shards))
        if version is None:
            return False
        if version.responders:
            write_responders(version.responders, shards)
        head = {"format": FORMAT, "lineage": version.lineage, "progress": version.progress}
        tree = version.trainer.tree | {"head": json.loads(json.dumps(head, default=vars))}
        Snapshot(tree, version.trainer.tensors).write(draft)
        settle(*shards.iterdir(), draft, shards)
        if not any(shards.iterdir()):
            shards.rmdir()
        draft.replace(file)
        flush(self._folder)
        return True

    def load(self, name: str) -> StoredVersion:
        """Return a version, ready to be sent to any node. Raise `DamagedError` if it has changed."""
        trainer = read_snapshot(self.file(name))
        head = trainer.tree.pop("head")
        check_format(head["format"], str(self.file(name)))
        if trainer.shards and not trainer.shards.is_whole():
            raise DamagedError("has a shard that is damaged or missing")
        trainer.share()
        assert trainer.folder
        return StoredVersion(
            trainer,
            lineage=Lineage(**head["lineage"]) if head.get("lineage") else None,
            responders=read_responders(trainer.folder.path, self._strategy),
            progress=head.get("progress"),
        )

    def keep_only(self, names: Collection[str]) -> None:
        """Delete all else in the folder."""
        for path in self._folder.iterdir():
            if path.stem in names:
                continue
            if path.is_dir():
                rmtree(path, ignore_errors=True)  # After a failure, a rank may still be writing there.
            else:
                path.unlink()

    def room(self, name: str, stored: int) -> int:
        """Return how many versions like this one fit in half of the space that versions can have.

        Args:
            name: A version in the store.
            stored: How many are on disk.
        """
        files = [*self._folder.glob(f"{name}{SUFFIX}"), *self._folder.glob(f"{name}*/*")]
        size = sum(file.stat().st_size for file in files)
        return (disk_usage(self._folder).free // size + stored) // 2
