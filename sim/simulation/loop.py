"""The simulation loop. Every run goes through it: alone, in a comparison or as a trial."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cluster.calls import fetch
from cluster.errors import DivergedError, TrainingError, UnsavableError
from cluster.trainer import Plan
from sim.actors.messages import Marks, Release, StreamFacts
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.errors import InputError, RunError
from sim.results.writer import RunWriter
from sim.simulation.checkpoint import Checkpoint, Progress
from sim.simulation.observer import Observer
from sim.simulation.setup import Setup


class Simulation:
    def __init__(
        self, recipe: Recipe, setup: Setup, team: Team, writer: RunWriter, observer: Observer
    ) -> None:
        self.recipe, self.config = recipe, recipe.config
        self.setup, self.team, self.writer, self.observer = setup, team, writer, observer
        self.episode = 0
        self._is_savable = True
        self.margins: dict[str, list[dict[str, Any]]] = {}
        self._has_frontier = self.config.eval.frontier and bool(setup.pools.held_out.get("ekg"))

    @property
    def is_over(self) -> bool:
        return self.episode == self.config.stream.episodes

    @property
    def exam_size(self) -> int:
        """How many questions of each test set follow the present episode."""
        evaluation = self.config.eval
        if self.episode in (0, self.config.stream.episodes):
            return evaluation.size
        if self.recipe.updates_once or self.episode % evaluation.every:
            return 0
        return min(evaluation.size, evaluation.interim_size or evaluation.size)

    def start(self, checkpoint: Checkpoint | None = None) -> None:
        self.episode = 0
        with _explained("At start-up"):
            if checkpoint:
                self.setup.baseline |= checkpoint.progress.baseline
            self.writer.begin(self._start_actors(checkpoint))
            if self.config.checkpoint.every != 0:
                self._can_save()
            self.observer.stage("Evaluating the model as it was deployed")
            self.baseline, seconds = self._examine(None)
            self.setup.baseline |= fetch(self.team.server("answered"))
            self._check_first_model()
            if checkpoint:
                self._catch_up(checkpoint)
            else:
                self.writer.start_over()
                self._record(self.baseline, seconds, lessons=0)

    def advance(self) -> None:
        """One episode."""
        simulator, server = self.team.simulator, self.team.server
        self.episode = episode = self.episode + 1
        self.observer.stage(f"{self.writer.card.episode.capitalize()} {episode}")
        with _explained(f"In {self.writer.card.episode} {episode}"):
            answers = fetch(server("serve", simulator("emit")))
            self.writer.add_queries(episode, fetch(simulator("grade", answers)), answers)
            feedback = simulator("feedback")
            release: Release | None = fetch(server("learn", episode, feedback))
            if release:
                self.writer.add_update(release)
                if self.config.checkpoint.every:
                    self._can_save()  # Or it would fail only once a checkpoint is due.
                if release.refused:
                    self.observer.note(release.refusal())
            errors = sum(not entry.correct for entry in fetch(feedback) if entry)
            self._record(*self._examine(release), errors)

    def finish(self, keep_model: bool) -> None:
        self.observer.stage("Saving the results")
        with _explained("After the last episode"):
            self.writer.add_held_out(self.baseline.held_out, self.marks.held_out)
            self.writer.add_margins(self.margins)
            self.writer.add_weight_shift(fetch(self.team.server("weight_shift")))
            if keep_model:
                self.writer.add_model(fetch(self.team.server("export")))

    def checkpoint(self) -> Checkpoint | None:
        """Return the run as it stands, or None while the ranks train or if its strategy cannot be saved."""
        with _explained(f"After {self.writer.card.episode} {self.episode}"):
            if (server := fetch(self.team.server("state"))) is None or not self._can_save():
                return None
            fingerprints, tally = self.setup.fingerprints(self.recipe), self.writer.tally_so_far()
            progress = Progress(self.episode, fingerprints, dict(self.setup.baseline), server, tally)
            return Checkpoint(progress, self.team.ranks.snapshot(), self.writer.rows_so_far())

    def _can_save(self) -> bool:
        """Tell whether the strategy's state can be saved. If checkpoints were asked for, it must be."""
        if self._is_savable:
            try:
                self.team.ranks.check_state()
            except UnsavableError as error:
                if self.config.checkpoint.every:
                    raise
                self._is_savable = False
                self.observer.warn(warning := f"This run keeps no checkpoints: {error}.")
                self.writer.facts["warnings"].append(warning)
        return self._is_savable

    def _check_first_model(self) -> None:
        ukr, least = self.baseline.metrics.get("ukr"), self.config.eval.min_ukr
        if ukr is not None and ukr < least:
            raise InputError(
                f"model.name={self.config.model.name} gets {ukr:.1f}% of the upstream test set right, where "
                f"eval.min_ukr={least:g}. Train it on the upstream data first, with `evolvesim pretrain`."
            )

    def _start_actors(self, checkpoint: Checkpoint | None) -> dict[str, Any]:
        """It returns what the summary says of them."""
        config, setup, team = self.config, self.setup, self.team
        setup.make_ready(team.ranks, self.observer)
        self.observer.stage("Loading the model")
        pools, task = setup.pools, setup.task
        self.recipe.share()
        drawing = team.simulator("start", pools.stream, pools.held_out, config)
        for_gate = {kind: rows[: config.gate.size] for kind, rows in setup.for_gate.items()}
        matmul = team.ranks.backend(config.cluster.matmul)
        loading = team.server("start", task, team.ranks, self.recipe, for_gate, dict(setup.baseline), matmul)
        plan = Plan(
            task,
            config.update,
            config.cluster.model_copy(update={"matmul": matmul}),
            config.seed,
            self.recipe.parts,
            setup.memory,
            setup.calibration,
            config.stream.episodes,
            self.recipe.fisher_files,
            beside_server=self.recipe.lag > 0,
        )
        engine = team.ranks.start(plan, checkpoint.trainer if checkpoint else None, setup.fishers)
        fetch(loading)
        stream: StreamFacts = fetch(drawing)
        warnings = list(stream.warnings())
        if checkpoint and "judging" not in checkpoint.progress.fingerprints:
            warnings.append(
                f"evolvesim 0.1.0 ran the first {checkpoint.progress.episode} episodes, with the faults that "
                "CHANGELOG.md lists. Start anew for figures that are free of them."
            )
        if config.feedback.delay + self.recipe.lag >= config.stream.episodes:
            warnings.append(
                "With this feedback.delay and update.lag, the stream ends before any update does."
            )
        for warning in warnings:
            self.observer.warn(warning)
        return vars(engine) | {
            "fingerprints": setup.fingerprints(self.recipe),
            "test_sizes": {key: min(len(items), config.eval.size) for key, items in pools.held_out.items()},
            "fitting": pools.fitting,
            **stream.row(),
            "warnings": setup.warnings + warnings,
        }

    def _catch_up(self, checkpoint: Checkpoint) -> None:
        progress = checkpoint.progress
        self.episode = progress.episode
        earlier = self.writer.take_over(checkpoint.results, progress.tally)
        updates = list(map(int, earlier.updates.get("episode", [])))
        fetch(self.team.simulator("catch_up", list(earlier.queries.get("prediction", [])), updates))
        fetch(self.team.server("resume", progress.server))
        self.observer.resumed(self.episode, self.config.stream.episodes, self.baseline.metrics)

    def _examine(self, release: Release | None) -> tuple[Marks, float]:
        simulator, started = self.team.simulator, time.perf_counter()
        if self.episode in (0, self.config.stream.episodes) and self._has_frontier:
            doubts = fetch(self.team.server("weigh", simulator("frontier_exam")))
            self.margins["final" if self.episode else "initial"] = fetch(simulator("mark_frontier", doubts))
        exam = simulator(
            "set_exam", release and release.episode, self.exam_size, release.retried if release else 0
        )
        answers = fetch(self.team.server("answer", exam))
        return fetch(simulator("mark", answers)), time.perf_counter() - started

    def _record(self, marks: Marks, seconds: float, lessons: int) -> None:
        self.marks = marks
        self.writer.add_metrics(self.episode, marks.metrics, seconds)
        self.observer.episode(self.episode, self.config.stream.episodes, lessons, marks.metrics)


@contextmanager
def _explained(moment: str) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        raise RunError(
            f"{moment}, training diverged: {error}. Lower update.lr or a penalty's weight."
        ) from error
    except TrainingError as error:
        raise RunError(f"{moment}, {error}") from error
