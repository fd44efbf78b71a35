"""The work that a server does with its ranks, in a thread beside its answers."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from cluster.errors import ProcessDiedError
from cluster.folders import Folder
from cluster.rank import Rank, SavedResponder
from cluster.ranks import start_training
from cluster.training.snapshot import DamagedError
from cluster.training.trainer import TrainerSpec
from sim.core.errors import InputError
from sim.runtime.actors import ActorGroup
from sim.runtime.server import Server
from sim.runtime.versions.store import StoredVersion, VersionStore, episode_name

CHECK_SECONDS = 0.05


def load_version(versions: VersionStore, episode: int) -> StoredVersion:
    """Return the version that a server stored after this episode, or raise an error that names its file."""
    name = episode_name(episode)
    try:
        return versions.load(name)
    except DamagedError as error:
        raise InputError(f"The version {versions.file(name)} {error}.") from error
    except Exception as error:
        raise InputError(f"Cannot read the version {versions.file(name)}: {error}") from error


class Training:
    """A queue of jobs that run one after another: updates, going back to a version, and deleting old ones."""

    def __init__(self, actors: ActorGroup, spec: TrainerSpec, versions: VersionStore, restarts: int) -> None:
        """An update is tried again at most `restarts` times, if a rank dies during it."""
        self._actors, self._spec, self._versions, self._restarts = actors, spec, versions, restarts
        self._server = actors.server
        self._thread, self._is_stopping = ThreadPoolExecutor(1, "training"), False
        self._jobs: deque[Future[Any]] = deque()

    def is_idle(self) -> bool:
        """Tell whether all jobs have ended. Raise the error of one that has failed."""
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()
        return not self._jobs

    def update(self, episode: int, before: int) -> Future[bool]:
        """Make the update that the server has prepared, on ranks whose state is stored under `before`.

        The result tells whether they have kept it, and it is stored under `episode`.
        """
        return self._submit(self._update, episode, before)

    def save(self, episode: int, responders: Sequence[SavedResponder]) -> None:
        """Store what the ranks now hold under this episode. Unlike the jobs, it is done at once."""

        def take(shards: Folder) -> StoredVersion:
            trainer = self._actors.trainer.call(Rank.snapshot, shards)
            return StoredVersion(trainer, self._server.call(Server.lineage), responders)

        self._versions.save(episode_name(episode), take)

    def go_back(self, episode: int) -> None:
        """Take the ranks to the state that is stored under this episode."""
        self._submit(self._go_back, episode)

    def keep_only(self, episodes: Collection[int]) -> Future[None]:
        """Delete the versions that are stored under other episodes."""
        return self._submit(self._versions.keep_only, set(map(episode_name, episodes)))

    def stop(self, interrupt: Callable[[], None]) -> None:
        """Drop the jobs that wait, and wait for the one under way, which `interrupt` may cut short."""
        self._is_stopping = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        interrupt()
        self._thread.shutdown()

    def _submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future = self._thread.submit(job, *arguments)
        self._jobs.append(future)
        return future

    def _update(self, episode: int, before: int) -> bool:
        deaths = 0
        while True:
            try:
                return self._attempt(episode)
            except Exception as error:
                self._replace_ranks(before)
                if isinstance(error, ProcessDiedError) and deaths < self._restarts:
                    deaths += 1
                elif not self._server.call(Server.note_failure, f"it failed: {str(error).strip()}"):
                    return False

    def _attempt(self, episode: int) -> bool:
        ranks = self._actors.trainer
        self._server.call(Server.train, ranks)
        while (is_accepted := self._server.call(Server.is_accepted)) is None:
            time.sleep(CHECK_SECONDS)
        if is_accepted:
            self.save(episode, ranks.call(Rank.responders))
        return is_accepted

    def _go_back(self, episode: int) -> None:
        try:
            self._start_ranks(episode)
        except ProcessDiedError:
            self._replace_ranks(episode)

    def _replace_ranks(self, episode: int) -> None:
        if self._is_stopping:
            raise InterruptedError
        traceback.print_exc()
        self._actors.renew_ranks()
        self._start_ranks(episode)

    def _start_ranks(self, episode: int) -> None:
        start_training(self._actors.trainer, self._spec, load_version(self._versions, episode).trainer)
