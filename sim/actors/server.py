"""The server actor: it answers with the live version, gathers feedback, and has the ranks make the next."""

import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from cluster.rank import Update
from cluster.ranks import Ranks
from cluster.shipping import Files, pack
from sim.actors.messages import Answers, Feedback
from sim.tasks.base import ModelTask
from strategies import Episode


class Server:
    def __init__(self, threads: int, on_gpu: bool) -> None:
        torch.set_num_threads(threads)
        self.device = "cuda" if on_gpu else "cpu"
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Weights are only read.

    def start(
        self,
        task: ModelTask,
        ranks: Ranks,
        batch_tokens: int,
        last_episode: int,
        updates_once: bool,
        known: Mapping[Any, Any],
    ) -> None:
        """Begin a new run with f_0, whose answers to some queries may be `known` from another run."""
        self.task, self.ranks, self.batch_tokens = task, ranks, batch_tokens
        self.first_update = last_episode if updates_once else 1
        self.model = task.load_model().to(self.device).eval().requires_grad_(False)
        self.version = 0
        self.known = dict(known)
        self.pending: list[Feedback] = []

    def answer(self, queries: Sequence[Any]) -> Answers:
        started = time.perf_counter()
        new = [query for query in dict.fromkeys(queries) if query not in self.known]
        self.known.update(zip(new, self.task.answer(self.model, new, self.batch_tokens), strict=True))
        return Answers([self.known[query] for query in queries], self.version, time.perf_counter() - started)

    def answered(self) -> dict[Any, Any]:
        """All that the live version has answered."""
        return self.known

    def learn(self, episode: int, feedback: Sequence[Feedback]) -> Update | None:
        """Take an episode's feedback. If an update is due, run it and go live with the result."""
        self.pending += feedback
        if episode < self.first_update:
            return None
        errors = [self.task.lesson(entry.query, entry.answers) for entry in self.pending if not entry.correct]
        successes = [self.task.lesson(entry.query, entry.answers) for entry in self.pending if entry.correct]
        self.pending = []
        update = self.ranks.update(Episode(episode, errors, successes))
        if update.moved:
            self.go_live(self.version + 1)
        return update

    def go_live(self, version: int) -> None:
        """Serve the ranks' present weights, as `version`."""
        for name, array in self.ranks.weights().items():
            self.model.get_parameter(name).copy_(torch.from_numpy(array))
        self.version, self.known = version, {}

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
            self.task.save_model(self.model, Path(folder))
            return pack(Path(folder))
