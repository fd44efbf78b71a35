"""The list of a server's versions: what each update did, and which versions stay on disk."""

import time

from sim.core.wording import counted
from sim.results.storage.activity import UpdateEntry
from sim.runtime.deployment.state import Release, ancestors
from sim.runtime.observer import Observer
from sim.runtime.versions.store import StoredVersion, VersionStore, episode_name
from sim.workflows.serve.retention import versions_to_keep
from sim.workflows.serve.state import ServerState
from sim.workflows.serve.training import load_version


class Catalogue:
    """A server's versions.

    Args:
        state: The server's state, whose activity lists them.
        store: Where they are.
        most: How many to keep beside the first and the pinned ones.
        observer: Is told of each update.
    """

    def __init__(self, state: ServerState, store: VersionStore, most: int, observer: Observer) -> None:
        self._state, self._store, self._most, self._observer = state, store, most, observer
        self._is_short_of_disk = False

    @property
    def stored(self) -> dict[int, UpdateEntry]:
        """The entries of the versions that are on disk, by their numbers."""
        return {number: entry for number, entry in self._state.activity.versions.items() if entry.is_stored}

    @property
    def episodes_to_keep(self) -> set[int]:
        """The episodes under which something is stored that is still needed."""
        state = self._state
        before_trial = [] if state.before_trial is None else [state.before_trial]
        return {*(entry.episode for entry in self.stored.values()), state.trainer, *before_trial}

    def load(self, number: int) -> StoredVersion:
        """Return a stored version, or raise an `InputError` that names its file."""
        return load_version(self._store, self.stored[number].episode)

    def last_without(self, episode: int) -> int:
        """Return the latest stored ancestor of the live version that had no feedback of this episode on."""
        deployment, stored = self._state.deployment, self.stored
        line = ancestors(deployment.version, deployment.branches)
        return next(number for number in line if number in stored and stored[number].episode <= episode)

    def add(self, release: Release) -> None:
        """List an update that has made a version or was refused."""
        gate, version = release.gate, None if release.refusal else release.version
        entry = UpdateEntry(
            version=version,
            episode=release.ended,
            time=time.time(),
            errors=release.errors,
            gate={"passed": gate.passed, **vars(gate), "summary": str(gate)} if gate else None,
            refusal=release.refusal,
            is_stored=version is not None,
            left_out=release.left_out,
            kl=release.kl,
            feedback=len(release.learned),
            worth=release.worth,
        )
        self._state.activity.add_update(entry)
        learned = f"update on {counted(release.errors, 'error')}"
        if release.refusal:
            self._observer.note(f"An {learned} was refused: {release.refusal}")
            return
        if release.left_out:
            learned += f", of which it left out {release.left_out:,}"
        worth = "; ".join(release.worth.phrases()) if release.worth else ""
        standing = "on trial" if release.trial else "live"
        self._observer.note(f"Version {version} is {standing}, after an {learned}{worth and ': '}{worth}.")

    def thin(self) -> None:
        """Mark the versions that are to be deleted."""
        deployment = self._state.deployment
        on_trial = deployment.trial and deployment.trial.version
        stored = {number: entry for number, entry in self.stored.items() if not entry.is_pinned or not number}
        count = max(2, min(self._most, self._store.room(episode_name(self._state.trainer), len(stored))))
        if count < min(self._most, len(stored) - 1) and not self._is_short_of_disk:
            self._is_short_of_disk = True
            self._observer.warn(
                f"The disk has room for only {count} versions, where serve.keep_versions={self._most}."
            )
        kept = versions_to_keep(
            times={number: entry.time for number, entry in stored.items() if number != on_trial},
            lineage=list(ancestors(deployment.version, deployment.branches)),
            restored=self._state.activity.restored,
            count=count,
            now=time.time(),
        )
        for number in stored.keys() - kept - {on_trial}:
            stored[number].is_stored = False

    def discard_after(self, episode: int) -> None:
        """Mark all versions that were stored after this episode to be deleted, pinned ones too."""
        for entry in self.stored.values():
            if entry.episode > episode:
                entry.is_stored = entry.is_pinned = False
