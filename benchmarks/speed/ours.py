"""evolvesim's side of a workload, through the real server and rank."""

import json
import math
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import strategies
from cluster.config import ClusterConfig
from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.training.trainer import TrainerSpec
from sim.config.layers import merge, nest
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.observer import Silent
from sim.runtime.server import Server, ServerSpec
from sim.runtime.session import on_cluster, plan_actors
from sim.streams.sampled import Sampled


class StepLog(strategies.Strategy):
    """A part that writes down the rows of each step, so that a rival can take the same."""

    name = "step_log"
    reads_gradients = False

    class Options(strategies.Options):
        file: str

    def before_update(self, episode):
        self.steps = []

    def rule(self, step, gradient):
        self.steps.append([as_ids(step.batch.rows), as_ids(step.replay)])
        return gradient

    def after_update(self, episode):
        Path(self.options.file).write_text(json.dumps(self.steps))


def as_ids(rows):
    return [{"inputs": row.inputs, "targets": row.targets} for row in rows]


@dataclass
class Played:
    """What came of a workload's episodes."""

    seconds: float = 0.0
    transfer_seconds: float = 0.0
    answers: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    episodes: list = field(default_factory=list)
    """Each one's queries, steps and errors as token ids."""
    labels: list | None = None
    """A classifier's labels, after the last episode."""


@contextmanager
def on_actors(workload, scratch, is_local=False):
    cluster = ClusterConfig(local=is_local)
    with on_cluster(Silent(), cluster), plan_actors(cluster, "speed")[0]() as actors:
        yield Ours(actors, workload(), scratch)


class Ours:
    def __init__(self, actors, workload, scratch):
        self.ranks, self.server, self.workload = actors.ranks, actors.server, workload
        self._log = scratch / "steps.json"
        resolved = ResolvedConfig(self._config({}))
        self.assets = RunAssets(resolved, resolved.read_corpus())
        self.assets.make_ready(self.ranks, Silent())

    def stream(self, rounds):
        """Return each round's episodes."""
        assets, first, size = self.assets, self.workload.first, self.workload.round_size
        config = self._config({"stream.episodes": first + rounds * size})
        episodes = Sampled(Sampled.Options(), config, assets.pools.stream, assets.task.judge).episodes
        return [episodes[start : start + size] for start in range(first, first + rounds * size, size)]

    def mistakes(self, batches, size):
        """Return batches of the stream's queries that f_0 gets wrong."""
        self.start({})
        found, episodes = [], chain(*self.stream(100))
        while len(found) < batches * size:
            found += self._serve(next(episodes))[1]
        return [found[start : start + size] for start in range(0, batches * size, size)]

    def rows(self, samples):
        return [self.assets.task.example(sample.query, sample.answers) for sample in samples]

    def admitted(self, batches):
        """Return batches of rows as they are trained on, in which a new label has its place in the head."""
        task = self.assets.task
        model = task.pretrained.load_mapped()
        return [task.pretrained.register_labels(model, rows) for rows in batches]

    def start(self, settings):
        self.config = config = self._config(settings)
        resolved, task = ResolvedConfig(config), self.assets.task.training(config.model)
        task.pretrained.config = task.pretrained.config.model_copy(
            update={"precision": config.model.precision}
        )
        parts = {**resolved.parts, StepLog.name: (StepLog, StepLog.Options(file=str(self._log)))}
        spec = TrainerSpec(task, config.update, config.cluster, 0, parts, self.assets.memory)
        facts = start_training(self.ranks, spec)
        self.server.call(Server.start, ServerSpec(resolved, task, facts.matmul, {}, {}), self.ranks)

    def start_like_avalanche(self, strategy, errors, replayed, epochs):
        """Start so as to replay, and score, as many rows as Avalanche, which does both in each step."""
        rows = replayed * math.ceil(errors / self._config({}).update.batch_size)
        params = {
            "er": {"replay_size": rows},
            "mir": {"replay_size": rows, "candidates": 2 * rows * epochs},
            "ewc": {"fisher_size": 1},
        }
        self.start({"strategy": strategy, "update.epochs": epochs, "params": params})

    def steps(self):
        """Return the errors and the replayed rows of each step of the last update."""
        return json.loads(self._log.read_text())

    def play(self, episodes, errors_of_each=None):
        """In each episode, serve the queries, learn from the errors, and ask those again."""
        played = Played()
        for number, queries in enumerate(episodes):
            started = time.perf_counter()
            answers, wrong = self._serve(queries)
            errors = errors_of_each[number] if errors_of_each else wrong[: self.workload.most_errors]
            seconds, update = self.learn(errors)
            answers += self._serve(errors)[0]
            played.seconds += time.perf_counter() - started
            played.transfer_seconds += seconds - update.seconds if update else 0
            played.answers += answers
            played.errors.append(errors)
            played.labels = self.ranks.call(Rank.task_state)
            played.episodes.append(
                {
                    "queries": [row.inputs for row in self.rows(queries)],
                    "steps": self.steps() if update else [],
                    "labels": len(played.labels or ()),
                    "errors": [row.inputs for row in self.rows(errors)],
                }
            )
        return played

    def learn(self, errors):
        """Return the seconds until the new version is live, and the ranks' own account of the update."""
        started = time.perf_counter()
        self.server.call(Server.feedback, [], examples=errors)
        release, _ = self.server.call(Server.poll)
        return time.perf_counter() - started, release and release.update

    def job(self):
        """Return what a rival needs in order to train the same weights in the same way."""
        model, update = self.config.model, self.config.update
        pretrained, recipe = self.assets.task.pretrained, self.assets.task.base_recipe
        return {
            "kind": self.workload.kind,
            "model": str(recipe.folder if recipe else model.name),
            "trained": [row["parameter"] for row in self.ranks.call(Rank.weight_shift)],
            "lora": model.lora.model_dump(),
            "most_labels": getattr(pretrained, "rows", None),
            "lr": update.lr,
            "head_lr": update.head_lr,
            "batch_size": update.batch_size,
            "serve_size": self.workload.serve_size,
            "input_tokens": model.max_input_tokens,
            "answer_tokens": model.max_answer_tokens,
        }

    def shift(self):
        return math.hypot(*(row["shift_norm"] for row in self.ranks.call(Rank.weight_shift)))

    def texts(self, answers, labels):
        """Return a rival's answers, which are token ids or a label's row, as text."""
        return [labels[ids[0]] if labels else self.assets.task.pretrained.decode(ids) for ids in answers]

    def _serve(self, samples):
        """Return the live version's answers, and the samples that it gets wrong."""
        answers = [
            reply.answer for reply in self.server.call(Server.answer, [sample.query for sample in samples])
        ]
        outcomes = self.assets.task.judge.outcomes(samples, answers)
        return [answer.text for answer in answers], [
            outcome.sample for outcome in outcomes if not outcome.correct
        ]

    def _config(self, settings):
        size = self.workload.most_errors
        defaults = {"strategy": "er"} | self.workload.settings
        if size:
            defaults |= {"params.er": {"replay_size": size, "fresh": False}, "update.batch_size": size}
        return load_config(self.workload.config, merge(nest(defaults), nest(settings)))
