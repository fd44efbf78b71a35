"""The simulation loop. Every run goes through it: alone, in a comparison or as a trial."""

import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cluster.errors import DivergedError, TrainingError, UnsavableError
from cluster.folders import Folder
from cluster.rank import Rank
from sim.core.errors import InputError, RunError
from sim.metrics.scorecard import Metrics
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.directory import LATER_QUERIES, MODEL, SOURCES, STRATEGY_STATE
from sim.results.writer import RunWriter
from sim.runtime.actors import ActorGroup
from sim.runtime.checkpoint_store import Progress
from sim.runtime.deployment.state import Release
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.inputs.memory import explain
from sim.runtime.observer import Observer
from sim.runtime.server import Server
from sim.runtime.simulator import Simulator
from sim.runtime.startup import start_actors
from sim.runtime.versions.responders import RESPONDERS
from sim.runtime.versions.start_from import KEPT_OF_ADAPTERS
from sim.runtime.versions.store import StoredVersion, VersionStore


class Simulation:
    """One run: `start`, then `advance` until it `is_over`, then `finish`."""

    def __init__(
        self,
        resolved: ResolvedConfig,
        assets: RunAssets,
        actors: ActorGroup,
        writer: RunWriter,
        observer: Observer,
    ) -> None:
        self.resolved, self.config, self.card = resolved, resolved.config, writer.card
        self.assets, self.actors, self.writer, self.observer = assets, actors, writer, observer
        self.episode = 0
        self._is_savable = True

    def advance(self) -> None:
        """Run one episode."""
        simulator, server, writer = self.actors.simulator, self.actors.server, self.writer
        self.episode += 1
        with self._explained(f"In {self.card.episode} {self.episode}"):
            # Users ask, and the live version answers.
            queries = simulator.call(Simulator.queries)
            started = time.perf_counter()
            replies = server.call(Server.answer, queries)
            seconds = time.perf_counter() - started
            batches = [reply.seconds for reply in replies if reply.seconds]
            writer.add_queries(self.episode, simulator.call(Simulator.score, replies), seconds, batches)

            # Feedback comes back, perhaps on an earlier episode.
            errors = server.call(Server.feedback, *simulator.call(Simulator.feedback))

            # If a trigger fires, the ranks make an update, and the gate releases or refuses its version.
            if self.episode in self._pauses:
                writer.add_rows("events.jsonl", server.call(Server.pause, self._pauses[self.episode]))
            release, events = server.call(Server.poll)
            writer.add_rows("events.jsonl", events)
            if release and release.trial == "begun":  # It is reported again, with its outcome.
                release = None
            if release:
                writer.add_update(release.row())
                if release.refusal:
                    self.observer.note(
                        f"The gate refused the update of episode {release.episode}: {release.refusal}."
                    )
                if self.config.checkpoint.every:
                    self._can_save()  # Or it would fail only once a checkpoint is due.

            self._mark_for_restores()

            # The version that is now live is evaluated.
            self._record(*self._evaluate(release), errors)

    @property
    def is_over(self) -> bool:
        return self.episode == self.config.stream.episodes

    @property
    def eval_size(self) -> int:
        """How many samples of each test set are asked after the present episode."""
        evaluation = self.config.eval
        if self.episode == 0 or self.is_over:
            return evaluation.size
        if self.resolved.updates_once or self.episode % evaluation.every:
            return 0
        return evaluation.least_size

    def start(self, checkpoint: StoredVersion | None = None) -> None:
        """Start the actors on this run and evaluate f_0. Then go on from `checkpoint`, if there is one."""
        self.episode = 0
        with self._explained("At start-up"):
            if checkpoint:
                self.assets.baseline |= checkpoint.progress.baseline
            self.writer.begin(
                start_actors(self.resolved, self.assets, self.actors, checkpoint, self.observer)
            )
            if self.config.checkpoint.every != 0:
                self._can_save()
            self.observer.stage("Evaluating the model as it was deployed")
            baseline, seconds = self._evaluate(None)
            if not self.assets.first:
                self.assets.baseline |= self.actors.server.call(Server.cached_answers)
            self._restores = self.actors.simulator.call(Simulator.restores)
            self._pauses = self.actors.simulator.call(Simulator.pauses)
            self._mark_for_restores()
            self._check_base_model(baseline)
            if checkpoint:
                self._catch_up(checkpoint, baseline)
            else:
                self.writer.start_over()
                self._record(baseline, seconds, errors=0)

    def finish(self, keep_model: bool) -> None:
        """Write the last tables and, with `keep_model`, the final version and its strategy's state."""
        actors, writer = self.actors, self.writer
        self.observer.stage("Saving the results")
        with self._explained("After the last episode"):
            held_out, margins = actors.simulator.call(Simulator.final_rows)
            writer.add_rows("held_out.jsonl", held_out)
            if later := actors.simulator.call(Simulator.later_queries):
                answers = actors.server.call(Server.evaluate, later)
                writer.add_rows(LATER_QUERIES, actors.simulator.call(Simulator.later_rows, answers))
            for warning in self.assets.refusals():
                self.observer.warn(warning)
                writer.facts["warnings"].append(warning)
            writer.facts["counts"] = actors.simulator.call(Simulator.counts)
            if margins and self.config.eval.frontier:
                writer.add_rows("margins.jsonl", margins)
            writer.add_rows("weight_shift.jsonl", actors.trainer.call(Rank.weight_shift))
            if keep_model:
                writer.add_model(lambda folder: actors.server.call(Server.export, folder))
                if self._can_save():
                    only = KEPT_OF_ADAPTERS if self.config.model.lora.rank else ()
                    name = Path(STRATEGY_STATE).stem
                    # A model that has taken a responder in no longer has it apart, as `start_from` needs it.
                    is_apart = (writer.directory / MODEL / RESPONDERS).exists()
                    responders = () if is_apart else actors.trainer.call(Rank.responders)
                    VersionStore(writer.directory).save(
                        name, lambda shards: replace(self._version(shards, only), responders=responders)
                    )

    def checkpoint(self, shards: Folder) -> StoredVersion | None:
        """Return the run as it stands, or None during an update or a trial, or if it cannot be saved.

        The ranks write their part of it into `shards`. A replay of live traffic has no checkpoints.
        """
        if self.resolved.is_live:
            return None
        with self._explained(f"After {self.card.episode} {self.episode}"):
            state = self.actors.server.call(Server.state)
            if state is None or state.trial or not self._can_save():
                return None
            progress = Progress(
                episode=self.episode,
                fingerprints=self.assets.fingerprints(self.resolved),
                baseline=dict(self.assets.baseline),
                deployment=state,
                totals=self.writer.totals_so_far(),
                sizes=self.writer.sizes_so_far(),
                cached_answers=self.actors.server.call(Server.cached_answers),
            )
            return replace(self._version(shards), progress=progress)

    def _version(self, shards: Folder, only: Container[str] | None = None) -> StoredVersion:
        """Return the live version, with `only` some of the learner's state or all of it."""
        trainer = self.actors.trainer.call(Rank.snapshot, shards, only)
        return StoredVersion(trainer, self.actors.server.call(Server.lineage))

    def _mark_for_restores(self) -> None:
        for later, earlier in self._restores.items():
            if earlier == self.episode:
                self.actors.server.call(Server.mark, later)

    def _evaluate(self, release: Release | None) -> tuple[Metrics, float]:
        simulator, server, started = self.actors.simulator, self.actors.server, time.perf_counter()
        if self.config.eval.frontier and (self.episode == 0 or self.is_over):
            # The server keeps these answers, margins and all, for the queries below.
            server.call(Server.evaluate, simulator.call(Simulator.margin_queries), margins=True)
        update, retried = (release.episode, release.retried) if release else (None, 0)
        queries = simulator.call(Simulator.eval_queries, self.eval_size, update, retried)
        metrics = simulator.call(Simulator.evaluate, server.call(Server.evaluate, queries))
        return metrics, time.perf_counter() - started

    def _record(self, metrics: Metrics, seconds: float, errors: int) -> None:
        if self.eval_size:
            self.writer.add_rows(SOURCES, self.actors.simulator.call(Simulator.source_rows))
        self.writer.add_metrics(self.episode, metrics, seconds)
        self.observer.episode(self.card, self.episode, self.config.stream.episodes, errors, metrics)

    def _catch_up(self, checkpoint: StoredVersion, baseline: Metrics) -> None:
        progress: Progress = checkpoint.progress
        self.episode = progress.episode
        earlier = self.writer.take_over(progress.sizes, progress.totals)
        pending = self.actors.simulator.call(
            Simulator.resume,
            earlier.queries.to_dict("records"),
            list(map(int, earlier.updates.get("episode", []))),
            progress.totals.history,
            earlier.sources.to_dict("records"),
        )
        self.actors.server.call(
            Server.resume,
            progress.deployment,
            replies=pending,
            lineage=checkpoint.lineage,
            cached_answers=progress.cached_answers,
        )
        self.observer.resumed(self.card, self.episode, self.config.stream.episodes, baseline)

    def _can_save(self) -> bool:
        """Tell whether the strategy's state can be saved. If checkpoints were asked for, it must be."""
        if self._is_savable:
            try:
                self.actors.trainer.call(Rank.check_state)
            except UnsavableError as error:
                if self.config.checkpoint.every:
                    raise
                self._is_savable = False
                warning = f"This run keeps no checkpoints or final state: {error}."
                self.observer.warn(warning)
                self.writer.facts["warnings"].append(warning)
        return self._is_savable

    def _check_base_model(self, baseline: Metrics) -> None:
        ukr, least = baseline.get("ukr"), self.config.eval.min_ukr
        if ukr is not None and ukr < least:
            raise InputError(
                f"model.name={self.config.model.name} gets {ukr:.1f}% of the upstream test set right, where "
                f"eval.min_ukr={least:g}. Train it on the upstream data first, with `evolvesim pretrain`."
            )

    @contextmanager
    def _explained(self, moment: str) -> Iterator[None]:
        try:
            yield
        except DivergedError as error:
            raise RunError(
                f"{moment}, training diverged: {error}. Lower update.lr or a penalty's weight."
            ) from error
        except TrainingError as error:
            raise RunError(f"{moment}, {explain(error, self.config)}") from error
