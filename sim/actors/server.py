"""The server actor: it answers with the live version, gathers feedback, and has the ranks make the next."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from cluster.arithmetic import Backend, prepare_process
from cluster.importing import import_at_once
from cluster.rank import Update, threads_of
from cluster.ranks import Ranks
from cluster.shipping import Files, pack
from sim.actors.gate import Gate
from sim.actors.messages import Answers, Backlog, Doubt, Feedback, Query, Release, ServerState
from sim.actors.schedule import Schedule
from sim.config.recipe import Recipe
from sim.data.records import digest
from sim.tasks.base import ModelTask
from sim.tasks.qa import QA
from sim.tasks.version import PolicyVersion, Version
from strategies import Episode, Example


class Server:
    """It takes one call at a time, so no query meets a version that is half swapped or not yet judged."""

    def __init__(self, cores: int, on_gpu: bool) -> None:
        self.cores, self.device = cores, "cuda" if on_gpu else "cpu"
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Weights are only read.

    def preload(self, module: str) -> None:
        import_at_once(module)

    def start(
        self,
        task: ModelTask,
        ranks: Ranks,
        recipe: Recipe,
        for_gate: Mapping[str, Sequence[Example]],
        known: Mapping[str, Any],
        matmul: Backend,
    ) -> None:
        """Begin a new run with f_0, whose answers to some queries may be `known` from another run."""
        config = recipe.config
        prepare_process(threads_of(self.cores, recipe.lag > 0), matmul)
        self.task, self.ranks, self.recipe = task, ranks, recipe
        self.batch_tokens = config.cluster.serve_tokens
        self.model, self.first = task.load_to_serve(self.device), None
        self.live = Version(task, self.model, self.batch_tokens)
        self.version, self.known = 0, dict(known)
        self.schedule = Schedule(recipe, task, Backlog())
        self.training: tuple[Episode, Callable[[], Update]] | None = None
        budget = config.gate.budget
        self.gate = None if budget is None else Gate(for_gate, self.live, budget)

    def serve(self, queries: Sequence[Any]) -> Answers:
        """Answer an episode's queries, while the ranks train."""
        # Not begun any sooner, so that there is a moment between two updates for a checkpoint.
        self._begin_update()
        return self.answer(queries)

    def answer(self, queries: Sequence[Any]) -> Answers:
        started, keys = time.perf_counter(), list(map(digest, queries))
        new = {key: query for key, query in zip(keys, queries, strict=True) if key not in self.known}
        results = self.live.answer(list(new.values()))
        self.known.update({key: reply for key, (reply, _) in zip(new, results, strict=True)})
        replies, latencies = [self.known[key] for key in keys], [seconds for _, seconds in results]
        return Answers(replies, self.version, time.perf_counter() - started, latencies)

    def weigh(self, queries: Sequence[Query]) -> list[Doubt]:
        """It answers them on the way, so that an exam which follows need not."""
        keys = [digest("doubt", query) for query in queries]
        new = {key: query for key, query in zip(keys, queries, strict=True) if key not in self.known}
        doubts = self.live.doubts(list(new.values()))
        for (key, query), doubt in zip(new.items(), doubts, strict=True):
            self.known[key] = doubt
            self.known.setdefault(digest(query), doubt.answer)
        return [self.known[key] for key in keys]

    def answered(self) -> dict[str, Any]:
        """All that the live version has answered."""
        return self.known

    def learn(self, episode: int, feedback: Sequence[Feedback | None]) -> Release | None:
        """End an episode: release the update whose lag is over, and decide on the next."""
        release = self._end_update(episode)
        self.schedule.hear(episode, feedback, ranks_are_free=self.training is None)
        if self.recipe.lag:
            return release
        self._begin_update()
        return self._end_update(episode)

    def state(self) -> ServerState | None:
        """None while the ranks train."""
        return None if self.training else ServerState(self.version, self.known, self.schedule.backlog)

    def resume(self, state: ServerState) -> None:
        """The ranks must have been restored."""
        self._load_version()
        self.version, self.known = state.version, state.known
        self.schedule = Schedule(self.recipe, self.task, state.backlog)

    def weight_shift(self) -> list[dict[str, Any]]:
        """How far each trainable tensor now is from f_0's."""
        return [
            {
                "parameter": name,
                "size": initial.numel(),
                "initial_norm": initial.norm().item(),
                "shift_norm": (shift := self.model.get_parameter(name).cpu() - initial).norm().item(),
                "mean_shift": shift.abs().mean().item(),
            }
            for name, initial in self.task.load_model().named_parameters()
            if initial.requires_grad
        ]

    def export(self) -> Files:
        with TemporaryDirectory(prefix="evolvesim-") as folder:
            self.live.save(Path(folder))
            return pack(Path(folder))

    def _begin_update(self) -> None:
        backlog = self.schedule.backlog
        if backlog.decided:
            self.training = backlog.decided, self.ranks.begin_update(backlog.decided, self.gate is not None)
            backlog.decided = None

    def _end_update(self, episode: int) -> Release | None:
        if self.training is None or episode < self.training[0].number + self.recipe.lag:
            return None
        (lessons, wait), self.training = self.training, None
        update, verdict = wait(), None
        if self.gate and update.diverged:
            verdict = self.gate.judge(None)
            self.ranks.undo()
        elif update.moved:
            self._load_version()
            verdict = self.gate.judge(self.live) if self.gate else None
            if verdict is None or verdict.passed:
                self.version, self.known = self.version + 1, {}
            else:
                self.ranks.undo()
                self._load_version()
        retried = self.schedule.settle(refused=verdict is not None and not verdict.passed)
        return Release(lessons.number, episode, len(lessons.errors), update, self.version, verdict, retried)

    def _load_version(self) -> None:
        for name, array in self.ranks.weights().items():
            self.model.get_parameter(name).detach().copy_(torch.from_numpy(array))
        if policy := self.ranks.policy():
            assert isinstance(self.task, QA)
            self.first = self.first or self.task.load_to_serve(self.device, adapted=False)
            self.live = PolicyVersion(self.task, self.model, self.batch_tokens, self.first, policy)
        else:
            self.live = Version(self.task, self.model, self.batch_tokens)
