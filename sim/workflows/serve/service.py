"""A live deployment as its driver sees it: requests go in, and all that is acknowledged is on disk first."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from copy import deepcopy
from math import inf
from pathlib import Path
from typing import Any

from sim.core.files import flush, make_private
from sim.core.wording import counted
from sim.data.logs.events import Event
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.activity import Activity, Status, UpdateEntry
from sim.results.storage.directory import CONFIG_FILE, VERSIONS
from sim.results.writer import write_config
from sim.runtime.actors import ActorGroup
from sim.runtime.deployment.schedule import MOST_WAITING, ids_of
from sim.runtime.deployment.state import Release
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Observer
from sim.runtime.replica_actor import Assignment
from sim.runtime.requests import FeedbackRequest, QueryRequest, Receipt, Rejection, Request
from sim.runtime.server import Server
from sim.runtime.startup import start_deployment
from sim.runtime.versions.store import VersionStore
from sim.workflows.serve.admin import GOING_BACK, SEE_LIST, Admin, Later
from sim.workflows.serve.catalogue import Catalogue
from sim.workflows.serve.records import Records
from sim.workflows.serve.replicas import Assignments, Replicas
from sim.workflows.serve.review import freed_by, resent, retrying
from sim.workflows.serve.settings import keeps_inputs, save_changed_settings
from sim.workflows.serve.state import ServerState, load_base_answers, save_base_answers
from sim.workflows.serve.training import CHECK_SECONDS, Training, load_version

IDLE_SECONDS = 1.0
"""How often a server without requests makes sure that its processes are alive."""
TOO_MUCH_FEEDBACK = Rejection(
    "overloaded", "Feedback comes faster than the server learns. Send it again later."
)
ENDS_OF_TRIALS = ("promotion", "rejection")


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
        self._labels_in_data, self._server = assets.inputs.labels, actors.server
        self._postponed: dict[str, Request] = {}
        self._later: dict[str, Later] = {}
        assets.keep_requests_in(directory)
        earlier = assets.inputs.earlier_strategies
        store = VersionStore(
            directory / VERSIONS, f"{config.strategy}+{earlier}" if earlier else config.strategy
        )
        saved = ServerState.load(directory)
        if saved and earlier:
            assets.first = load_version(store, 0)
        assets.baseline |= load_base_answers(directory) if saved else {}
        snapshot = load_version(store, saved.trainer).trainer if saved else None
        spec, _ = start_deployment(resolved, assets, actors, snapshot, observer)
        self.training = Training(actors, spec, store, config.checkpoint.restarts)
        changes = save_changed_settings(directory, config) if saved else ""
        if not keeps_inputs(directory):
            assets.inputs.save(directory, assets.task)
        if not saved:
            write_config(directory, config.model_copy(update={"cluster": spec.cluster}))
            flush(directory / CONFIG_FILE)
            save_base_answers(directory, assets.baseline)
            self.training.save(0, assets.first.responders if assets.first else [])
        self._state = saved or self._first_state()
        make_private(directory, *directory.rglob("*"))
        self.records = Records(directory, config.serve.log_megabytes, self._state.activity)
        self.catalogue = Catalogue(self._state, store, config.serve.keep_versions, observer)
        self._admin = Admin(self, self._server, assets.inputs, observer)
        self._replicas = Replicas(actors, spec, config.serve.replicas, self._assignments, observer)
        self._recover()
        if changes:
            self.append([{"event": "settings", "episode": self.episode, "changes": changes}])
            observer.note(f"From now on: {changes}.")
        self._replicas.wait_until_ready()

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def live(self) -> int:
        """The number of the live version."""
        return self._state.deployment.version

    def handle(self, requests: Mapping[str, Request]) -> dict[str, Any]:
        """Carry out requests, and return results under their keys. Some may come from a later call."""
        requests = self._admitted({**self._postponed, **requests})
        queries = {key: one for key, one in requests.items() if isinstance(one, QueryRequest)}
        feedback = {key: one for key, one in requests.items() if isinstance(one, FeedbackRequest)}
        if not (queries or feedback or self._replicas.is_busy):
            self._replicas.check()
        results: dict[str, Any] = {}
        for key, request in requests.items():
            if not isinstance(request, QueryRequest | FeedbackRequest):
                result = self._admin.handle(request)
                (self._later if isinstance(result, Later) else results)[key] = result
        for key in [key for key, later in self._later.items() if later.job.done()]:
            results[key] = self._later.pop(key).result()
        if feedback:
            is_held_up = self._is_paused or self._state.deployment.trial
            is_full = (self._waiting if is_held_up else self._feedback) >= MOST_WAITING
            receipts = [TOO_MUCH_FEEDBACK] * len(feedback) if is_full else self.receive([*feedback.values()])
            results |= zip(feedback, receipts, strict=True)
        if queries or self._replicas.is_busy:
            completions, events = self._replicas.advance(queries)
            results |= completions
            self.append(events)
        return results

    def seconds_to_wait(self) -> float:
        """Return how long the caller may wait for requests, before `end_episode_if_due` and `handle`."""
        if self._replicas.is_busy or self._postponed:
            return 0
        return CHECK_SECONDS if self._later else self._seconds_to_end()

    def end_episode_if_due(self) -> None:
        """End the episode if its update is over or, without one, if it is full or its feedback has waited."""
        if self._seconds_to_end() or self._waits_for_streams():
            return
        release, events = self._server.call(Server.poll)
        self.append(events)
        kinds = {event["event"]: event for event in events}
        if self._update and release:
            self._end_update(release, is_kept=self._update.result(), has_version="release" in kinds)
        for kind in kinds.keys() & ENDS_OF_TRIALS:
            self._end_trial(kinds[kind])
        self._next_episode()
        if release or kinds.keys() & {"set_aside", *ENDS_OF_TRIALS} or self.records.log.is_full:
            self.save()
        if kinds.keys() & {"release", *ENDS_OF_TRIALS}:
            self._replicas.switch()
        if self.records.log.is_full:
            self._rotate_log()
        self._begin_update()

    def finish_updates(self) -> None:
        """End episodes until no update is under way, for a caller that passes on no requests."""
        while True:
            while not self.training.is_idle():
                time.sleep(CHECK_SECONDS)
            self.end_episode_if_due()
            if self._update is None and self.training.is_idle():
                return

    def close(self, interrupt: Callable[[], None]) -> None:
        """Stop its threads, with the help of `interrupt`. All that it has acknowledged is on disk."""
        self._replicas.close()
        self.training.stop(interrupt)
        self.records.ledger.close()

    # What the admin's requests are made of

    def append(self, events: Sequence[Event]) -> None:
        """Log events of the present episode."""
        self.records.append(events)
        self._count(events)

    def receive(self, requests: Sequence[FeedbackRequest]) -> list[Receipt | Rejection]:
        """Pass on feedback, and then any that was held for a label which it has added."""
        activity = self._state.activity
        receipts, events = self._server.call(Server.receive, requests, set(activity.listed("held")))
        self.append(events)
        freed = filter(None, map(self.records.ledger.for_review, freed_by(events, activity)))
        if again := list(map(resent, freed)):
            self.receive(again)
        return receipts

    def status(self) -> Status:
        """Return the server as it stands."""
        activity, deployment = deepcopy(self._state.activity), self._state.deployment
        activity.unlearned = retrying(deployment.backlog, activity.updates[-1].time) | activity.unlearned
        trial = self._server.call(Server.trial) if deployment.trial else None
        return Status(
            activity,
            live=self.live,
            is_updating=self._update is not None,
            branches=deployment.branches,
            is_paused=self._is_paused,
            on_trial=trial.version if trial else None,
            evidence=str(trial or ""),
            replicas=self._replicas.count,
        )

    def pause(self, is_paused: bool) -> None:
        """Begin no more updates, or go on learning."""
        self.append(self._server.call(Server.pause, is_paused))
        self.hurry()

    def hurry(self) -> None:
        """End the episode without waiting for more feedback."""
        self._deadline = 0.0

    def go_back(self, number: int, resent: Sequence[int] = ()) -> list[Event]:
        """End the episode by making a stored version live, and return the events. It lasts once it is saved.

        Args:
            number: The version.
            resent: The ids of the replies whose feedback the caller is about to send again.
        """
        stored, episode = self.catalogue.load(number), self.catalogue.stored[number].episode
        expired = set(self._server.call(Server.expired_since, number, resent))
        about_expired = self.records.log.events_of(expired) if expired else []
        events = self._server.call(Server.roll_back, stored, number, episode, about_expired)
        self.append(events)
        self._state.trainer, self._state.before_trial = episode, None
        self.training.go_back(episode)
        self._next_episode()
        self._take_state()
        self._replicas.switch()
        self._share_labels()
        return events

    def save(self) -> Future[None]:
        """Save the state after the last episode. The result is done once unwanted versions are deleted."""
        self._take_state()
        self.catalogue.thin()
        self._state.save(self._directory)
        return self.training.keep_only(self.catalogue.episodes_to_keep)

    # Episodes

    def _admitted(self, requests: Mapping[str, Request]) -> dict[str, Request]:
        """Postpone what must not begin until the open streams have ended, and return the rest."""
        is_going_back = any(isinstance(request, GOING_BACK) for request in requests.values())
        must_wait = self._replicas.streams and (
            is_going_back or (self._waits_for_streams() and not self._seconds_to_end())
        )
        waiting = (QueryRequest, *GOING_BACK) if must_wait else ()
        self._postponed = {key: request for key, request in requests.items() if isinstance(request, waiting)}
        return {key: request for key, request in requests.items() if key not in self._postponed}

    def _waits_for_streams(self) -> bool:
        """Tell whether the episode's end could change the version of a reply that is being streamed."""
        return bool(self._replicas.streams and (self._update or self._state.deployment.trial))

    def _seconds_to_end(self) -> float:
        if not self.training.is_idle():
            return CHECK_SECONDS
        is_over = self._update or self._queries >= self._config.stream.size or self.records.log.is_full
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
        recent = self.records.recover(saved.episode)
        unsaved = [event for event in recent if event["episode"] > saved.episode]
        needed = self._unlearned_ids() | {event["id"] for event in unsaved if "id" in event}
        events = self.records.log.older_events(needed) + recent
        live = self.catalogue.load(saved.version) if saved.trial else None
        self.episode: int = self._server.call(Server.resume, saved, events, live=live)
        self._queries, self._feedback, self._deadline = 0, 0, inf
        self._is_paused = saved.is_paused
        self._note_backlog()
        self._count(unsaved)
        self._share_labels()
        self.training.keep_only(self.catalogue.episodes_to_keep)  # A kill may have cut that short.
        self._begin_update()

    def _count(self, events: Sequence[Event]) -> None:
        kinds = [event["event"] for event in events if event["episode"] == self.episode]
        self._queries += kinds.count("query")
        self._feedback += kinds.count("feedback")
        if "feedback" in kinds:
            self._deadline = min(self._deadline, time.monotonic() + self._config.serve.wait_seconds)
        for event in events:
            if event["event"] == "pause":
                self._is_paused = event["paused"]
            elif event["event"] == "feedback":
                self._waiting += 1

    def _next_episode(self) -> None:
        self.episode += 1
        self._queries, self._feedback, self._deadline = 0, 0, inf
        self._update: Future[bool] | None = None

    def _take_state(self) -> None:
        state = self._server.call(Server.state)
        assert state, "no update has begun since the episode's end"
        self._state.deployment = state
        self._note_backlog()

    def _note_backlog(self) -> None:
        backlog = self._state.deployment.backlog
        self._waiting: int = len(backlog.waiting)
        self.records.ledger.mark_retrying({id: entry.reason for id, entry in retrying(backlog, 0).items()})

    def _rotate_log(self) -> None:
        ids = self.records.log.rotate(self.episode), self.records.log.oldest_query()
        first_recent, first_logged = (self._state.deployment.served if id is None else id for id in ids)
        self._server.call(Server.expire, first_recent, first_logged, self._unlearned_ids())
        self.records.ledger.drop_before(min([first_logged, *self._state.activity.unlearned]))

    def _unlearned_ids(self) -> set[int]:
        """Return the ids of the replies whose feedback waits for an update or for the admin."""
        return {*ids_of(self._state.deployment.backlog.entries), *self._state.activity.unlearned}

    def _begin_update(self) -> None:
        events = self._server.call(Server.prepare_update)
        self.append(events)
        self._update = self.training.update(self.episode, self._state.trainer) if events else None

    def _end_update(self, release: Release, is_kept: bool, has_version: bool) -> None:
        if release.trial:
            self._state.before_trial = self._state.trainer
        if is_kept:
            self._state.trainer = self.episode
        if release.refusal or has_version:
            self.catalogue.add(release)
        else:
            fields = {"version": release.version, "learned": list(release.learned)}
            self.append([{"event": "no_change", "episode": self.episode, **fields}])
        if release.set_aside:
            corrections = counted(release.set_aside, "correction")
            self._observer.warn(f"Set aside {corrections}, with which no update passed. {SEE_LIST}")

    def _end_trial(self, event: Event) -> None:
        state, is_promoted = self._state, event["event"] == "promotion"
        outcome = f"{'promoted' if is_promoted else 'rejected'}, since {event['reason']}"
        state.activity.versions[event["version"]].trial = outcome
        self._observer.note(f"Version {event['version']} was {outcome}.")
        if not is_promoted:
            assert state.before_trial is not None, "it is set as a trial begins"
            state.trainer = state.before_trial
            self.training.go_back(state.trainer)
        state.before_trial = None

    def _assignments(self) -> Assignments:
        live, trial = Assignment(self.live, self.catalogue.load(self.live)), self._state.deployment.trial
        if not (trial and trial.share):
            return live, None
        return live, Assignment(trial.version, self.catalogue.load(trial.version), trial.share)

    def _share_labels(self) -> None:
        self._server.call(Server.know_labels, self._labels_in_data, list(self._state.activity.labels))
