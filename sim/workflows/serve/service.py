"""A live deployment as its driver sees it: requests go in, and all that is acknowledged is on disk first."""

import secrets
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from copy import deepcopy
from math import inf
from pathlib import Path
from typing import Any

from sim.config.layers import read_yaml
from sim.core.errors import InputError
from sim.core.files import flush, make_private, write_whole
from sim.core.wording import counted
from sim.data.logs.events import Event
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.activity import Activity, Status, UpdateEntry
from sim.results.storage.directory import CONFIG_FILE, VERSIONS
from sim.results.storage.migrations import current_events
from sim.results.writer import as_yaml, write_config
from sim.runtime.actors import ActorGroup
from sim.runtime.deployment.coordinator import Release, ancestors
from sim.runtime.deployment.schedule import MOST_WAITING, ids_of
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Observer
from sim.runtime.requests import (
    FeedbackRequest,
    QueryRequest,
    Receipt,
    Rejection,
    Request,
    RestoreRequest,
    ReviewRequest,
    StatusRequest,
)
from sim.runtime.server import Server
from sim.runtime.startup import start_deployment
from sim.runtime.versions.store import VersionStore, episode_name
from sim.workflows.serve.event_log import EventLog
from sim.workflows.serve.retention import versions_to_keep
from sim.workflows.serve.review import freed_by, resent, retrying
from sim.workflows.serve.settings import keeps_inputs
from sim.workflows.serve.state import ServerState, load_base_answers, save_base_answers
from sim.workflows.serve.training import CHECK_SECONDS, Training, load_version

IDLE_SECONDS = 1.0
"""How often a server without requests makes sure that its serving process is alive."""
TOO_MUCH_FEEDBACK = Rejection(
    "overloaded", "Feedback comes faster than the server learns. Send it again later."
)
SEE_LIST = "The status page and GET /v1/feedback list what is set aside."


class Service:
    """A server's deployment, log and stored versions, from its start or from where it was stopped.

    It is a simulation with `update.lag=1`, whose episodes last for as long as their updates do.
    """

    def __init__(
        self,
        resolved: ResolvedConfig,
        assets: RunAssets,
        actors: ActorGroup,
        directory: Path,
        observer: Observer,
    ) -> None:
        self._config = config = resolved.config
        self._directory, self._observer = directory, observer
        self._labels_in_data, self._is_short_of_disk = assets.inputs.labels, False
        self._server = actors.server
        self._unanswered: set[str] = set()
        assets.keep_requests_in(directory)
        earlier = assets.inputs.earlier_strategies
        self._versions = VersionStore(
            directory / VERSIONS, f"{config.strategy}+{earlier}" if earlier else config.strategy
        )
        self._log = EventLog(directory, config.serve.log_megabytes)
        saved = ServerState.load(directory)
        if saved and earlier:
            assets.first = load_version(self._versions, 0)
        assets.baseline |= load_base_answers(directory) if saved else {}
        snapshot = load_version(self._versions, saved.trainer).trainer if saved else None
        spec, _ = start_deployment(resolved, assets, actors, snapshot, observer)
        self.training = Training(actors, spec, self._versions, config.checkpoint.restarts)
        if not keeps_inputs(directory):
            if saved:  # Once its state has this format, nothing tells a default of format 2 from a choice.
                settings = read_yaml(directory / CONFIG_FILE, "config") | config.model_dump(
                    include={"serve", "gate"}
                )
                write_whole(directory / CONFIG_FILE, as_yaml(settings).encode(), lasting=True)
            assets.inputs.save(directory, assets.task)
        if not saved:
            write_config(directory, config.model_copy(update={"cluster": spec.cluster}))
            flush(directory / CONFIG_FILE)
            save_base_answers(directory, assets.baseline)
            self.training.save(0, assets.first.responders if assets.first else [])
        self._state = saved or self._first_state()
        make_private(directory, *directory.rglob("*"))
        self._recover()

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def live(self) -> int:
        """The number of the live version."""
        return self._state.deployment.version

    def handle(self, requests: Mapping[str, Request]) -> dict[str, Any]:
        """Carry out requests, and return results under their keys. A query's may come from a later call."""
        queries: dict[str, QueryRequest] = {}
        feedback: dict[str, FeedbackRequest] = {}
        results: dict[str, Any] = {}
        from_clients = any(
            isinstance(request, QueryRequest | FeedbackRequest) for request in requests.values()
        )
        if not (from_clients or self._unanswered):
            self._server.call(Server.ping)  # Or only a client would find out that it has died.
        for key, request in requests.items():
            match request:
                case QueryRequest():
                    queries[key] = request
                case FeedbackRequest():
                    feedback[key] = request
                case RestoreRequest():
                    results[key] = self._restore(request.version)
                case ReviewRequest():
                    results[key] = self._review(request)
                case StatusRequest():
                    results[key] = self._status()
        if feedback:
            results |= zip(feedback, self._receive(list(feedback.values())), strict=True)
        self._unanswered.update(queries)
        if self._unanswered:
            completions, events = self._server.call(Server.complete, queries)
            self._unanswered -= completions.keys()
            results |= completions
            self._append(events)
        return results

    def seconds_to_wait(self) -> float:
        """Return how long the caller may wait for requests, before `end_episode_if_due` and `handle`."""
        return 0 if self._unanswered else self._seconds_to_end()

    def end_episode_if_due(self) -> None:
        """End the episode if its update is over or, without one, if it is full or its feedback has waited."""
        if self._seconds_to_end():
            return
        before = self.live
        release, events = self._server.call(Server.poll)
        self._append(events)
        if self._update and self._update.result():
            self._state.trainer = self._episode
        if release and (release.refusal or release.version != before):
            self._list(release)
        if release and release.set_aside:
            corrections = counted(release.set_aside, "correction")
            self._observer.warn(f"Set aside {corrections}, with which no update passed. {SEE_LIST}")
        self._next_episode(saves=bool(release) or any(event["event"] == "set_aside" for event in events))
        self._begin_update()

    def _seconds_to_end(self) -> float:
        if not self.training.is_idle():
            return CHECK_SECONDS
        is_over = self._update or self._queries >= self._config.stream.size or self._log.is_full
        return 0 if is_over else min(max(self._deadline - time.monotonic(), 0), IDLE_SECONDS)

    def _first_state(self) -> ServerState:
        deployment, activity = self._server.call(Server.state), Activity()
        assert deployment
        activity.add_update(UpdateEntry(0, 0, time.time(), is_stored=True))
        state = ServerState(secrets.token_hex(6), deployment, 0, activity)
        state.save(self._directory)
        return state

    def _recover(self) -> None:
        saved = self._state.deployment
        recent = current_events(self._log.recover(saved.episode))
        unsaved = [event for event in recent if event["episode"] > saved.episode]
        needed = self._unlearned_ids() | {event["id"] for event in unsaved if "id" in event}
        self._episode = self._server.call(Server.resume, saved, self._log.older_events(needed) + recent)
        self._queries, self._feedback, self._deadline = 0, 0, inf
        self._count(unsaved)
        self._share_labels()
        self._begin_update()

    def _append(self, events: Sequence[Event]) -> None:
        timed = [event | {"time": event.get("time") or round(time.time(), 3)} for event in events]
        self._log.append(timed)
        self._count(timed)

    def _count(self, events: Sequence[Event]) -> None:
        for event in events:
            self._state.activity.add_event(event)
        kinds = [event["event"] for event in events if event["episode"] == self._episode]
        self._queries += kinds.count("query")
        self._feedback += kinds.count("feedback")
        if "feedback" in kinds:
            self._deadline = min(self._deadline, time.monotonic() + self._config.serve.wait_seconds)

    def _next_episode(self, saves: bool) -> None:
        self._episode += 1
        self._queries, self._feedback, self._deadline = 0, 0, inf
        self._update: Future[bool] | None = None
        if not (saves or self._log.is_full):
            return
        state = self._server.call(Server.state)
        assert state, "no update has begun since the episode's end"
        self._state.deployment = state
        self._thin_versions()
        self._state.save(self._directory)
        stored = [entry.episode for entry in self._state.activity.updates if entry.is_stored]
        self.training.keep_only({*stored, self._state.trainer})
        if self._log.is_full:
            ids = self._log.rotate(self._episode), self._log.oldest_query()
            first_recent, first_logged = (state.served if id is None else id for id in ids)
            self._server.call(Server.expire, first_recent, first_logged, self._unlearned_ids())

    def _unlearned_ids(self) -> set[int]:
        """Return the ids of the replies whose feedback waits for an update or for the admin."""
        return {*ids_of(self._state.deployment.backlog.entries), *self._state.activity.unlearned}

    def _begin_update(self) -> None:
        events = self._server.call(Server.prepare_update)
        self._append(events)
        self._update = self.training.update(self._episode, self._state.trainer) if events else None

    def _list(self, release: Release) -> None:
        activity, gate = self._state.activity, release.gate
        verdict = {"passed": gate.passed, **vars(gate), "summary": str(gate)} if gate else None
        version = None if release.refusal else release.version
        entry = UpdateEntry(
            version=version,
            episode=self._episode,
            time=time.time(),
            errors=release.errors,
            gate=verdict,
            refusal=release.refusal,
            is_stored=version is not None,
            left_out=release.left_out,
            kl=release.kl,
        )
        activity.add_update(entry)
        learned = f"update on {counted(release.errors, 'error')}"
        if release.left_out and not release.refusal:
            learned += f", of which it left out {release.left_out:,}"
        self._observer.note(
            f"An {learned} was refused: {release.refusal}"
            if release.refusal
            else f"Version {version} is live, after an {learned}" + (f": {gate}." if gate else ".")
        )

    def _thin_versions(self) -> None:
        """Mark the versions that are to be deleted."""
        activity, deployment = self._state.activity, self._state.deployment
        stored = {number: entry for number, entry in activity.versions.items() if entry.is_stored}
        wanted = self._config.serve.keep_versions
        count = max(2, min(wanted, self._versions.room(episode_name(self._state.trainer), len(stored))))
        if count < min(wanted, len(stored) - 1) and not self._is_short_of_disk:
            self._is_short_of_disk = True
            self._observer.warn(
                f"The disk has room for only {count} versions, where serve.keep_versions={wanted}."
            )
        kept = versions_to_keep(
            times={number: entry.time for number, entry in stored.items()},
            lineage=list(ancestors(deployment.version, deployment.branches)),
            restored=activity.restored,
            count=count,
            now=time.time(),
        )
        for number in stored.keys() - kept:
            stored[number].is_stored = False

    def _share_labels(self) -> None:
        self._server.call(Server.know_labels, self._labels_in_data, list(self._state.activity.labels))

    def _status(self) -> Status:
        activity, deployment = deepcopy(self._state.activity), self._state.deployment
        activity.unlearned = retrying(deployment.backlog, activity.updates[-1].time) | activity.unlearned
        return Status(activity, self.live, self._update is not None, deployment.branches)

    def _receive(self, requests: Sequence[FeedbackRequest]) -> list[Receipt | Rejection]:
        """Pass on feedback, and then any that was held for a label which it has added."""
        if self._feedback >= MOST_WAITING:
            return [TOO_MUCH_FEEDBACK] * len(requests)
        activity = self._state.activity
        receipts, events = self._server.call(Server.receive, requests, set(activity.listed("held")))
        self._append(events)
        if freed := freed_by(events, activity):
            self._receive([resent(id, entry) for id, entry in freed.items()])
        return receipts

    def _review(self, request: ReviewRequest) -> Receipt | Rejection:
        entry = self._state.activity.unlearned.get(request.id)
        if entry is None:
            return Rejection("not_found", "No feedback on that reply is held or set aside.", "id")
        if request.approves:
            return self._receive([resent(request.id, entry, by_admin=True)])[0]
        self._append([{"event": "dismissal", "episode": self._episode, "id": request.id}])
        return Receipt(None, counted=False)

    def _restore(self, number: int) -> Status | Rejection:
        entry = self._state.activity.versions.get(number)
        if not 0 <= number <= self._state.deployment.newest:
            return Rejection("not_found", f"There is no version {number}.")
        if not (entry and entry.is_stored):
            return Rejection(
                "expired", f"Version {number} is no longer stored. serve.keep_versions sets how many are."
            )
        try:
            stored = load_version(self._versions, entry.episode)
        except InputError as error:
            return Rejection("failed", str(error))
        expired = set(self._server.call(Server.expired_since, number))
        about_expired = self._log.events_of(expired) if expired else []
        events = self._server.call(Server.roll_back, stored, number, entry.episode, about_expired)
        self._append(events)
        self._state.trainer = entry.episode
        self.training.go_back(entry.episode)
        self._next_episode(saves=True)
        self._share_labels()
        note = f"Version {number} is live again."
        if later := sum(len(event["ids"]) for event in events if event["event"] == "set_aside"):
            note += f" Set aside the later feedback on {counted(later, 'reply', 'replies')}. {SEE_LIST}"
        self._observer.note(note)
        return self._status()
