"""The simulation loop. Every run goes through it: alone, in a comparison or as a trial."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from cluster.calls import fetch
from cluster.errors import DivergedError, TrainingError
from cluster.trainer import Plan
from sim.actors.messages import Marks
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.errors import RunError
from sim.results.writer import RunWriter
from sim.simulation.checkpoint import Checkpoint
from sim.simulation.observer import Observer
from sim.simulation.setup import Setup


class Simulation:
    def __init__(
        self, recipe: Recipe, setup: Setup, team: Team, writer: RunWriter, observer: Observer
    ) -> None:
        self.recipe, self.config = recipe, recipe.config
        self.setup, self.team, self.writer, self.observer = setup, team, writer, observer
        self.episode = 0

    def run(self, keep_model: bool = True) -> None:
        self.start()
        while not self.is_over:
            self.advance()
        self.finish(keep_model)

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
        with _explained("At start-up"):
            self._start_actors(checkpoint)
            self.observer.stage("Evaluating the model as it was deployed")
            self._examine(lessons=0, after_update=False)
            self.baseline = self.marks
            self.setup.baseline |= fetch(self.team.server("answered"))
            if checkpoint:
                self._catch_up(checkpoint)

    def advance(self) -> None:
        """One episode."""
        simulator, server = self.team.simulator, self.team.server
        self.episode = episode = self.episode + 1
        self.observer.stage(f"{self.writer.card.episode.capitalize()} {episode}")
        with _explained(f"In {self.writer.card.episode} {episode}"):
            answers = fetch(server("answer", simulator("emit")))
            self.writer.add_queries(episode, fetch(simulator("grade", answers)), answers)
            feedback = simulator("feedback")
            update = fetch(server("learn", episode, feedback))
            if update:
                self.writer.add_update(episode, update)
            self._examine(
                sum(not entry.correct for entry in fetch(feedback)), after_update=update is not None
            )

    def finish(self, keep_model: bool) -> None:
        self.observer.stage("Saving the results")
        with _explained("After the last episode"):
            self.writer.add_held_out(self.baseline.held_out, self.marks.held_out)
            self.writer.add_weight_shift(fetch(self.team.server("weight_shift")))
            if keep_model:
                self.writer.add_model(fetch(self.team.server("export")))

    def checkpoint(self) -> Checkpoint:
        """Valid right after an update, when the server holds no feedback."""
        with _explained(f"After episode {self.episode}"):
            return Checkpoint(
                self.episode, self.marks.version, self.team.ranks.snapshot(), self.writer.files()
            )

    def _start_actors(self, checkpoint: Checkpoint | None) -> None:
        config, setup, team = self.config, self.setup, self.team
        setup.make_ready(team.ranks, self.observer)
        self.observer.stage("Loading the model")
        pools, task = setup.pools, setup.task
        self.recipe.share()
        drawing = team.simulator("start", pools.stream, pools.held_out, config)
        serving = (config.cluster.serve_tokens, config.stream.episodes, self.recipe.updates_once)
        loading = team.server("start", task, team.ranks, *serving, dict(setup.baseline))
        plan = Plan(
            task,
            config.update,
            config.cluster,
            config.seed,
            self.recipe.parts,
            setup.memory,
            setup.calibration,
            config.stream.episodes,
            self.recipe.fisher_files,
        )
        engine = team.ranks.start(plan, checkpoint.trainer if checkpoint else None, setup.fishers)
        fetch(loading)
        warnings = list(setup.warnings)
        if repeats := fetch(drawing):
            warnings.append(f"{repeats:,} queries of the stream are repeats, because their pool ran out.")
            self.observer.warn(warnings[-1])
        self.writer.begin(
            **vars(engine),
            fingerprints=setup.fingerprints(self.recipe),
            test_sizes={key: min(len(items), config.eval.size) for key, items in pools.held_out.items()},
            fitting=pools.fitting,
            repeats=repeats,
            warnings=warnings,
        )

    def _catch_up(self, checkpoint: Checkpoint) -> None:
        self.episode = checkpoint.episode
        earlier = self.writer.take_over(checkpoint.results)
        fetch(self.team.simulator("catch_up", self.episode, list(earlier.queries.get("prediction", []))))
        fetch(self.team.server("go_live", checkpoint.version))

    def _examine(self, lessons: int, after_update: bool) -> None:
        simulator, server = self.team.simulator, self.team.server
        started = time.perf_counter()
        answers = fetch(server("answer", simulator("set_exam", after_update, self.exam_size)))
        self.marks: Marks = fetch(simulator("mark", answers))
        self.writer.add_metrics(self.episode, self.marks.metrics, time.perf_counter() - started)
        self.observer.episode(self.episode, self.config.stream.episodes, lessons, self.marks.metrics)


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
