"""The simulation loop. Every run goes through it, alone or in a comparison."""

import time

from cluster.calls import fetch
from cluster.errors import DivergedError, TrainingError
from cluster.trainer import Plan
from sim.actors.simulator import Marks, as_query
from sim.actors.team import Team
from sim.config.load import parts_of
from sim.config.schema import Config
from sim.errors import RunError
from sim.results.writer import RunWriter
from sim.simulation.observer import Observer
from sim.simulation.setup import Setup


class Simulation:
    def __init__(
        self, config: Config, setup: Setup, team: Team, writer: RunWriter, observer: Observer
    ) -> None:
        self.config, self.setup, self.team, self.writer, self.observer = config, setup, team, writer, observer
        self.parts = parts_of(config)
        self.updates_once = any(part.updates_once for part, _ in self.parts.values())
        self.moment = "At start-up"

    def run(self, keep_model: bool = True) -> None:
        try:
            self._start()
            baseline = marks = self._baseline()
            for episode in range(1, self.config.stream.episodes + 1):
                marks = self._episode(episode)
            self.moment = "After the last episode"
            self.observer.stage("Saving the results")
            self.writer.add_held_out(baseline.held_out, marks.held_out)
            self.writer.add_weight_shift(fetch(self.team.server.weight_shift.remote()))
            if keep_model:
                self.writer.add_model(fetch(self.team.server.export.remote()))
        except DivergedError as error:
            raise RunError(
                f"{self.moment}, training diverged: {error}. Lower update.lr or a penalty's weight."
            ) from error
        except TrainingError as error:
            raise RunError(f"{self.moment}, {error}") from error

    def _start(self) -> None:
        config, setup, team = self.config, self.setup, self.team
        setup.make_ready(team.ranks, self.observer)
        self.observer.stage("Loading the model")
        pools, task = setup.pools, setup.task
        drawing = team.simulator.start.remote(
            pools.stream, pools.held_out, config.stream, config.seed, config.model.abstention
        )
        loading = team.server.start.remote(
            task,
            team.ranks,
            config.cluster.serve_tokens,
            config.stream.episodes,
            self.updates_once,
            setup.baseline,
        )
        engine = team.ranks.start(
            Plan(
                task, config.update, config.cluster, config.seed, self.parts, setup.memory, setup.calibration
            )
        )
        fetch(loading)
        warnings = list(setup.warnings)
        if repeats := fetch(drawing):
            warnings.append(f"{repeats:,} queries of the stream are repeats, because their pool ran out.")
            self.observer.warn(warnings[-1])
        self.writer.begin(
            **vars(engine),
            fingerprints=setup.fingerprints(config),
            test_sizes={key: min(len(items), config.eval.size) for key, items in pools.held_out.items()},
            fitting=pools.fitting,
            repeats=repeats,
            warnings=warnings,
        )

    def _baseline(self) -> Marks:
        self.observer.stage("Evaluating the model as it was deployed")
        marks = self._examine(0, errors=0, after_update=False, size=self.config.eval.size)
        outcomes = [outcome for outcomes in marks.held_out.values() for outcome in outcomes]
        self.setup.baseline = {as_query(outcome.item): outcome.prediction for outcome in outcomes}
        return marks

    def _episode(self, episode: int) -> Marks:
        simulator, server = self.team.simulator, self.team.server
        self.moment = f"In episode {episode}"
        self.observer.stage(f"Episode {episode}")
        answers = fetch(server.answer.remote(simulator.emit.remote()))
        outcomes = fetch(simulator.grade.remote(answers))
        self.writer.add_queries(episode, outcomes, answers)
        update = fetch(server.learn.remote(episode, [outcome.feedback() for outcome in outcomes]))
        if update:
            self.writer.add_update(episode, update)
        errors = sum(not outcome.correct for outcome in outcomes)
        return self._examine(episode, errors, after_update=update is not None, size=self._exam_size(episode))

    def _exam_size(self, episode: int) -> int:
        evaluation = self.config.eval
        if episode == self.config.stream.episodes:
            return evaluation.size
        if self.updates_once or episode % evaluation.every:
            return 0
        return min(evaluation.size, evaluation.interim_size or evaluation.size)

    def _examine(self, episode: int, errors: int, after_update: bool, size: int) -> Marks:
        simulator, server = self.team.simulator, self.team.server
        started = time.perf_counter()
        answers = fetch(server.answer.remote(simulator.set_exam.remote(after_update, size)))
        marks = fetch(simulator.mark.remote(answers))
        self.writer.add_metrics(episode, marks.metrics, time.perf_counter() - started)
        self.observer.episode(episode, self.config.stream.episodes, errors, marks.metrics)
        return marks
