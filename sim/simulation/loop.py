"""The simulation loop. Every run goes through it: alone, in a comparison or as a trial."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cluster.calls import fetch
from cluster.errors import DivergedError, TrainingError
from cluster.trainer import Plan
from sim.actors.messages import Marks, Release
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.errors import RunError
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
            self.observer.stage("Evaluating the model as it was deployed")
            self.baseline, seconds = self._examine(None)
            self.setup.baseline |= fetch(self.team.server("answered"))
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
        """None while the ranks train."""
        with _explained(f"After {self.writer.card.episode} {self.episode}"):
            if (server := fetch(self.team.server("state"))) is None:
                return None
            fingerprints, tally = self.setup.fingerprints(self.recipe), self.writer.tally_so_far()
            progress = Progress(self.episode, fingerprints, dict(self.setup.baseline), server, tally)
            return Checkpoint(progress, self.team.ranks.snapshot(), self.writer.rows_so_far())

    def _start_actors(self, checkpoint: Checkpoint | None) -> dict[str, Any]:
        """It returns what the summary says of them."""
        config, setup, team = self.config, self.setup, self.team
        setup.make_ready(team.ranks, self.observer)
        self.observer.stage("Loading the model")
        pools, task = setup.pools, setup.task
        self.recipe.share()
        drawing = team.simulator("start", pools.stream, pools.held_out, config)
        for_gate = setup.calibration[: config.gate.size]
        matmul = team.ranks.backend(config.cluster.matmul)
        loading = team.server("start", task, team.ranks, self.recipe, for_gate, dict(setup.baseline), matmul)
        plan = Plan(
            task,
            config.update.model_copy(update={"lag": self.recipe.lag}),
            config.cluster.model_copy(update={"matmul": matmul}),
            config.seed,
            self.recipe.parts,
            setup.memory,
            setup.calibration,
            config.stream.episodes,
            self.recipe.fisher_files,
        )
        engine = team.ranks.start(plan, checkpoint.trainer if checkpoint else None, setup.fishers)
        fetch(loading)
        warnings = []
        if repeats := fetch(drawing):
            warnings.append(f"{repeats:,} queries of the stream are repeats, because their pool ran out.")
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
            "repeats": repeats,
            "warnings": setup.warnings + warnings,
        }

    def _catch_up(self, checkpoint: Checkpoint) -> None:
        progress = checkpoint.progress
        self.episode = progress.episode
        earlier = self.writer.take_over(checkpoint.results, progress.tally)
        last_update = int(max(earlier.updates.get("episode", [0])))
        fetch(self.team.simulator("catch_up", list(earlier.queries.get("prediction", [])), last_update))
        fetch(self.team.server("resume", progress.server))
        self.observer.resumed(self.episode, self.config.stream.episodes, self.baseline.metrics)

    def _examine(self, release: Release | None) -> tuple[Marks, float]:
        simulator, started = self.team.simulator, time.perf_counter()
        if self.episode in (0, self.config.stream.episodes) and self._has_frontier:
            doubts = fetch(self.team.server("weigh", simulator("frontier_exam")))
            self.margins["final" if self.episode else "initial"] = fetch(simulator("mark_frontier", doubts))
        exam = simulator("set_exam", release and release.episode, self.exam_size)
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
