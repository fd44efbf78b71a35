"""The training loop. Every strategy and every kind of job goes through it, on every rank alike."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from cluster.config import ClusterConfig, UpdateConfig
from cluster.folders import Folder
from cluster.training.diagnostics import Diagnostics
from cluster.training.inference import InferenceLearner
from cluster.training.learner import ZeroLearner
from cluster.training.snapshot import Snapshot
from cluster.training.step import expect, take_step
from cluster.training.task import TrainableTask
from strategies import Batch, Episode, Example, Options, Responder, Strategy


@dataclass(frozen=True)
class TrainerSpec:
    """Everything that a rank needs to know of a run."""

    task: TrainableTask
    update: UpdateConfig
    cluster: ClusterConfig
    seed: int
    parts: Mapping[str, tuple[type[Strategy], Options]]
    upstream: Sequence[Example] = ()
    calibration: Sequence[Example] = ()
    episodes: int = 1
    """The length of the run, for the learning rate's schedule."""
    fisher_files: Mapping[str, Folder] = field(default_factory=dict)
    beside_server: bool = False
    """Whether the server answers queries while the ranks train."""
    holds_weights: bool = False
    """Whether the run starts from trained weights, which the ranks then keep even if no part trains them."""
    inherited: Sequence[tuple[type[Responder], Snapshot]] = ()
    """Responders of the run's first version that no part makes. They stay beneath those of the parts."""

    @property
    def classes(self) -> list[type]:
        """The plug-ins that run on the ranks."""
        return [*(part for part, _ in self.parts.values()), *self.task.classes]

    @property
    def trains_weights(self) -> bool:
        """Whether any part trains weights. Without parts, the caller wants an engine for itself."""
        return not self.parts or any(
            part.needs_ranks(options, self.task.has_labels) for part, options in self.parts.values()
        )


class Trainer:
    """One rank's learner and strategy parts."""

    def __init__(self, spec: TrainerSpec, on_gpu: bool = False) -> None:
        self.spec = spec
        self.learner = (
            ZeroLearner(spec.task, spec.update, spec.cluster, on_gpu, spec.seed, spec.fisher_files)
            if spec.trains_weights or spec.holds_weights
            else InferenceLearner(spec.task, spec.update, spec.cluster, on_gpu)
        )
        self._upstream = self._register_labels(spec.upstream)
        self.parts = self.new_parts()

    def new_parts(self) -> dict[str, Strategy]:
        """Return a new instance of each strategy part, not yet started."""
        return {
            name: part(options, self.learner, self._upstream, self.spec.calibration)
            for name, (part, options) in self.spec.parts.items()
        }

    def start(self, saved: Container[str] = ()) -> None:
        """Seed and start each part but those that have a `saved` state. The weights must be f_0's."""
        self._seed_parts(episode=0)
        for name, part in self.parts.items():
            if name not in saved:
                part.start()

    def update(self, episode: Episode) -> Diagnostics:
        """Learn from one episode's feedback."""
        for _ in self.update_in_steps(episode):
            pass
        return self.learner.diagnostics

    def update_in_steps(self, episode: Episode) -> Iterator[float]:
        """Learn from one episode's feedback, and yield after each step the share that is done."""
        learner, writes = self.learner, self.learner.writes
        learner.begin_update(keeps_previous=any(part.asks_previous_model for part in self.parts.values()))
        episode = replace(
            episode,
            errors=self._register_labels([row for row in episode.errors if row.is_trainable]),
            successes=self._register_labels([row for row in episode.successes if row.is_trainable]),
            untrainable=[row for row in episode.errors if not row.is_trainable],
        )
        self._seed_parts(episode.number)
        self._schedule(episode, 0)
        rows = episode.errors
        for name, part in self.parts.items():
            rows = part.select(episode, rows)
            expect(rows, Sequence, name, "select", "a list of examples")
        for part in self.parts.values():
            part.before_update(episode)
        if rows and self.spec.trains_weights:
            yield from self._train(rows, episode)
            for part in self.parts.values():
                part.after_steps()
        for part in self.parts.values():
            part.after_update(episode)
        if learner.writes > writes:
            learner.check_finite([*episode.errors, *episode.successes][:1])

    def responders(self) -> list[Responder]:
        """Return the parts' responders, of which each stands in front of those before it."""
        found = {name: part.policy() for name, part in self.parts.items()}
        for name, responder in found.items():
            expect(responder, Responder | None, name, "policy", "a Responder, or None")
        return [responder for responder in found.values() if responder is not None]

    def _register_labels(self, rows: Sequence[Example]) -> Sequence[Example]:
        return self.learner.register_labels(rows) if self.spec.trains_weights else rows

    def _train(self, rows: Sequence[Example], episode: Episode) -> Iterator[float]:
        order, epochs = Random(f"{self.spec.seed}/order/{episode.number}"), self.spec.update.epochs
        measured = self._measured_step(rows, episode)
        for epoch in range(epochs):
            if epoch and self.spec.update.until_fixed:
                rows = self._without_fixed(rows, episode)
            batches = self.learner.batches(order.sample(rows, len(rows)))
            for index, batch_rows in enumerate(batches):
                self._schedule(episode, (epoch + index / len(batches)) / epochs)
                batch = Batch(batch_rows, epoch, index, len(batches))
                take_step(self.learner, self.parts, batch, is_measured=(epoch, index) == measured)
                yield (epoch + (index + 1) / len(batches)) / epochs

    def _measured_step(self, rows: Sequence[Example], episode: Episode) -> tuple[int, int]:
        """Draw the epoch and index of the one step whose gradients are taken apart for the diagnostics."""
        rng = Random(f"{self.spec.seed}/measured/{episode.number}")
        sure_epochs = 1 if self.spec.update.until_fixed else self.spec.update.epochs
        return rng.randrange(sure_epochs), rng.randrange(len(self.learner.batches(rows)))

    def _without_fixed(self, rows: Sequence[Example], episode: Episode) -> Sequence[Example]:
        """Drop the errors that are now answered rightly. Other rows stay for as long as any error does."""
        reported = set(episode.errors)
        errors = [row for row in rows if row in reported]
        fixed = {row for row, right in zip(errors, self.learner.correct(errors), strict=True) if right}
        return [] if errors and fixed == set(errors) else [row for row in rows if row not in fixed]

    def _schedule(self, episode: Episode, share_done: float) -> None:
        only_update = any(part.updates_once for part in self.parts.values())
        self.learner.progress = (
            share_done if only_update else (episode.number - 1 + share_done) / self.spec.episodes
        )

    def _seed_parts(self, episode: int) -> None:
        # A generator each, so that adding a part changes no other part's draws.
        for name, part in self.parts.items():
            part.rng.seed(f"{self.spec.seed}/{name}/{episode}")
        self.learner.rng.seed(f"{self.spec.seed}/samples of the learner/{episode}")
