"""Checks that a strategy must pass, on the demo's tiny model and on real ranks."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cluster.config import ClusterConfig, UpdateConfig
from cluster.errors import TrainingError
from cluster.folders import SHARDS, Folder
from cluster.handles import Handle
from cluster.launch import open_ranks
from cluster.on_ray.placement import fit
from cluster.rank import Rank, SavedResponder, same_responders
from cluster.ranks import start_training, trained_weights
from cluster.training.learner import Weights
from cluster.training.snapshot import Snapshot
from cluster.training.trainer import TrainerSpec
from sim.resolve.components import task_of
from sim.resolve.load import Parts, load_config
from sim.runtime.inputs.base_model import make_ready
from sim.runtime.observer import Observer
from sim.tasks.base import Task
from sim.tasks.qa import generated
from strategies import Episode, Example, Feedback

# Not AdamW, which turns a gradient's rounding error into a full step. A rank gets no row of the last batch.
SGD = UpdateConfig(lr=0.01, epochs=1, batch_size=3, optimizer="sgd", weight_decay=0)
ADAMW = UpdateConfig(lr=1e-3, epochs=1, batch_size=3)
TOLERANCE = 0.01
"""The gap allowed between 1 and 2 ranks, as a share of the distance that training moved the weights."""
SECONDS_A_CALL = 120
RUNS, REPEATS, RESTORES, AGREES = "runs", "is repeatable", "survives save and load", "1 and 2 ranks agree"


@dataclass(frozen=True)
class CheckResult:
    """The result of one check of a strategy. `problem` is None if it passed."""

    strategy: str
    check: str
    problem: str | None


def check_strategies(
    strategies: Mapping[str, Parts], cluster: ClusterConfig, observer: Observer
) -> Iterator[CheckResult]:
    """Yield each check's result. The one on two ranks is left out if `cluster.max_cores` allows one only."""
    # Fitted first, so that a cluster that is too small is refused before any work.
    pair = None if cluster.max_cores == 1 else _RankGroup(cluster.model_copy(update={"workers": 2}))
    alone: dict[str, Weights] = {}
    with closing(_RankGroup(cluster)) as group:
        task = task_of(load_config()).opened()
        make_ready(task, group.ranks, observer.progress)
        scenario = _Scenario(task)
        for done, (label, parts) in enumerate(strategies.items()):
            observer.progress("Checking on one rank", done, len(strategies))
            check = RUNS
            try:
                alone[label] = scenario.train(group.ranks, parts, SGD).weights
                first = scenario.train(group.ranks, parts, ADAMW)
                yield CheckResult(label, check, None)
                check = REPEATS
                repeats = first.equals(scenario.train(group.ranks, parts, ADAMW))
                yield CheckResult(
                    label, check, None if repeats else "Two runs differ. Draw from self.rng alone."
                )
                check = RESTORES
                if repeats:
                    restores = first.equals(scenario.train(group.ranks, parts, ADAMW, interrupt=True))
                    yield CheckResult(
                        label, check, None if restores else "`state` or `load_state` loses something."
                    )
                else:
                    del alone[label]
            except TrainingError as error:
                yield CheckResult(label, check, str(error))
                group.close()
    if pair is None:
        observer.warn(f"Not checked, since that takes two cores: {AGREES}.")
        return
    with closing(pair) as group:
        for done, (label, weights) in enumerate(alone.items()):
            observer.progress("Checking on two ranks", done, len(alone))
            try:
                yield CheckResult(
                    label, AGREES, scenario.disagreement(group.ranks, strategies[label], weights)
                )
            except TrainingError as error:
                yield CheckResult(label, AGREES, str(error))
                group.close()


@dataclass(frozen=True)
class _Trained:
    """The weights and the responders that a strategy ended with."""

    weights: Weights
    responders: list[SavedResponder]

    def equals(self, other: "_Trained") -> bool:
        return not _distance(self.weights, other.weights) and same_responders(
            self.responders, other.responders
        )


class _RankGroup:
    """Ranks that start when they are first needed, and again after `close`."""

    def __init__(self, cluster: ClusterConfig) -> None:
        fit(cluster)
        self._cluster, self._stack = cluster, ExitStack()
        self._ranks: Handle[Rank] | None = None

    @property
    def ranks(self) -> Handle[Rank]:
        self._ranks = self._ranks or self._stack.enter_context(
            open_ranks(self._cluster, "check", SECONDS_A_CALL)
        )
        return self._ranks

    def close(self) -> None:
        self._ranks = None
        self._stack.close()


class _Scenario:
    """Four short episodes, one of them without errors."""

    def __init__(self, task: Task) -> None:
        def examples(source: str, count: int) -> list[Example]:
            return [task.example(row.query, row.answers) for row in generated.records(source)[:count]]

        self.task = task
        self.upstream, known = examples("upstream", 12), examples("upstream_test", 16)
        new = [
            row for pair in zip(examples("evolving", 6), examples("music", 6), strict=True) for row in pair
        ]
        errors: tuple[list[Example], ...] = (new[:4], [], new[4:9], new[9:])
        self.episodes = [
            Episode(n, rows, known[2 * n - 2 : 2 * n], feedback=list(map(_correction, rows)))
            for n, rows in enumerate(errors, 1)
        ]
        self.calibration = known[8:]
        self.initial = {
            name: weights.detach().numpy()
            for name, weights in task.pretrained.load_model().named_parameters()
        }

    def train(
        self, ranks: Handle[Rank], parts: Parts, update: UpdateConfig, stage: int = 2, interrupt: bool = False
    ) -> _Trained:
        cluster = ClusterConfig.model_validate({"zero_stage": stage})
        spec = TrainerSpec(self.task, update, cluster, 0, parts, self.upstream, self.calibration)
        start_training(ranks, spec)
        for episode in self.episodes:
            if interrupt and episode.number == 3:
                with TemporaryDirectory(prefix="evolvesim-") as folder:
                    file = Path(folder, "state")
                    ranks.call(Rank.snapshot, Folder.empty(file.with_suffix(SHARDS))).write(file)
                    start_training(ranks, spec, Snapshot.read(file))
            ranks.call(Rank.update, episode)
        weights = {name: array.copy() for name, array in trained_weights(ranks)}
        return _Trained(self.initial | weights, ranks.call(Rank.responders))

    def disagreement(self, ranks: Handle[Rank], parts: Parts, alone: Weights) -> str | None:
        moved = _distance(alone, self.initial)
        for stage in (2,) if any(part.second_order for part, _ in parts.values()) else (2, 3):
            if (gap := _distance(alone, self.train(ranks, parts, SGD, stage).weights)) > TOLERANCE * moved:
                return (
                    f"At ZeRO stage {stage}, the weights differ by {gap:.2g}, after moving by {moved:.2g}. "
                    "A function given to Vector.map must treat each element on its own."
                )
        return None


def _correction(row: Example) -> Feedback:
    return Feedback(answers=row.answers, query=row.query, reply="who", rejected="who", verdict=False)


def _distance(first: Weights, second: Weights) -> float:
    return float(np.sqrt(sum(np.square(first[name] - second[name], dtype=float).sum() for name in first)))
