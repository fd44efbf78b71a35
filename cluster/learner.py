"""`strategies.Learner`, on a ZeRO engine."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cluster.config import ClusterConfig, UpdateConfig
from cluster.engine import Engine
from cluster.errors import DivergedError, TrainingError
from cluster.optimizer import ShardOptimizer
from cluster.passes import deal
from cluster.shipping import Folder
from cluster.task import Task
from strategies import Draft, Example, Output, Vector

T = TypeVar("T")
Weights = dict[str, np.ndarray]
RowLoss = Callable[[Example, Output], Tensor]


class ZeroLearner:
    def __init__(
        self,
        task: Task,
        update: UpdateConfig,
        cluster: ClusterConfig,
        seed: int,
        fisher_files: Mapping[str, Folder],
    ) -> None:
        self.task, self.config, self.seed = task, update, seed
        self.progress = 0.0
        """The share of the run that lies before the next step."""
        self.tokens = 0
        """How many have gone through the model, on all ranks, without padding."""
        self._fisher_files = fisher_files
        self.pass_tokens, self._serve_tokens = cluster.pass_tokens, cluster.serve_tokens
        model = task.load_model()
        if cluster.activation_checkpointing:
            task.recompute_activations(model)
        self.engine = Engine(model, cluster.zero_stage)
        self.layout = self.engine.layout
        self._new_optimizer = partial(
            ShardOptimizer, self.engine.weights, self.layout, update, cluster.offload_optimizer
        )
        self.optimizer = self._new_optimizer()
        self._in_trial = False
        self._known_fishers: Mapping[str, Callable[[], Weights]] | None = None
        self._new_fishers: dict[str, Vector] = {}

    @property
    def lr(self) -> float:
        annealed = self.config.schedule == "cosine"
        return self.config.lr * ((1 + math.cos(math.pi * self.progress)) / 2 if annealed else 1)

    def weights(self) -> Vector:
        return Vector(self.engine.weights.clone(), self.layout)

    def batches(self, rows: Sequence[Example]) -> list[list[Example]]:
        size = self.config.batch_size
        return [list(rows[start : start + size]) for start in range(0, len(rows), size)]

    def gradient(self, rows: Sequence[Example], loss: RowLoss | None = None) -> Vector:
        return self._differentiate(rows, partial(self._loss, loss or self._training_loss(rows), True))

    def hessian_product(self, rows: Sequence[Example], vector: Vector) -> Vector:
        if self.engine.zero_stage == 3:
            raise TrainingError("hessian_product needs cluster.zero_stage=1 or 2")
        direction = [tensor for _, tensor in self.layout.gather(vector._shard)]
        parameters = list(self.engine.parameters.values())
        row_loss = self._training_loss(rows)

        def slope(group: Sequence[Example]) -> Tensor:
            loss = self._loss(row_loss, True, group)
            gradients = torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
            return torch.stack([(g * v).sum() for g, v in zip(gradients, direction, strict=True)]).sum()

        with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
            return self._differentiate(rows, slope)

    def fisher(self, rows: Sequence[Example]) -> Vector:
        if self._known_fishers is None or not self._is_at_start:
            return self._estimate_fisher(rows)
        recipe = (self.task.fingerprint, self.config.reduction, self.config.label_smoothing, tuple(rows))
        key = hashlib.sha256(repr(recipe).encode()).hexdigest()
        if key in self._known_fishers:
            whole = {name: torch.from_numpy(array) for name, array in self._known_fishers[key]().items()}
            return Vector(self.layout.scatter(whole), self.layout)
        self._new_fishers[key] = self._estimate_fisher(rows)
        return self._new_fishers[key].copy()

    def saved_fisher(self, path: str) -> Vector:
        if path not in self._fisher_files:
            raise TrainingError(f"saved_fisher was given {path}, which no option named fisher_file holds")
        with self._fisher_files[path].opened() as folder:
            whole = load_file(folder / Path(path).name)  # Mapped, so a rank reads only its own shard.
            for segment in self.layout.segments:  # It may also hold embeddings that are now frozen.
                if segment.name not in whole or whole[segment.name].shape != segment.shape:
                    raise TrainingError(
                        f"the tensors in {path} are not the model's trainable ones: it lacks {segment.name}"
                    )
            fisher = Vector(self.layout.scatter(whole), self.layout)
        if not math.isfinite(fisher.sum()) or (fisher < 0).sum():
            raise TrainingError(f"{path} is damaged: it has values that are negative or not finite")
        return fisher

    @contextmanager
    def sharing_fishers(self, known: Mapping[str, Callable[[], Weights]]) -> Iterator[dict[str, Vector]]:
        """A block in which a Fisher of f_0 is fetched if it is `known`. It yields those that were not."""
        self._known_fishers = known
        try:
            yield self._new_fishers
        finally:
            self._known_fishers, self._new_fishers = None, {}

    def measure(self, rows: Sequence[Example], read: Callable[[Output], T]) -> list[T]:
        return self._collect(
            rows, lambda group: list(map(read, self._outputs(group, False))), self.pass_tokens
        )

    def losses(self, rows: Sequence[Example]) -> list[float]:
        reduce = torch.mean if self.config.reduction == "mean" else torch.sum
        return self.measure(rows, lambda out: (reduce(out.token_losses) + (out.choice_loss or 0)).item())

    def check_outputs(self, rows: Sequence[Example]) -> None:
        """Raise if the loss on `rows` is not finite, which it can be though every weight is."""
        tokens, losses = self.tokens, self.losses(rows)
        self.tokens = tokens  # It is no part of the strategy's work.
        if not all(map(math.isfinite, losses)):
            raise DivergedError("the loss after the last step is not finite")

    def correct(self, rows: Sequence[Example]) -> list[bool]:
        model = self.engine.model.eval()
        correct = partial(self.task.correct, model, lockstep=self.engine.zero_stage == 3)
        return self._collect(rows, correct, self._serve_tokens)

    def drafts(self, rows: Sequence[Example], probe: str | None = None) -> list[Draft]:
        mine = range(len(rows))[self.engine.rank :: self.engine.world_size]
        self.tokens += sum(map(self.task.length, rows))
        drafts = self.task.drafts(self._first, [rows[index] for index in mine], probe, self._serve_tokens)
        return self._from_all(dict(zip(mine, drafts, strict=True)))

    @cached_property
    def _first(self) -> torch.nn.Module:
        return self.task.load_to_serve(str(self.layout.device), adapted=False)

    @contextmanager
    def trial(self) -> Iterator[None]:
        weights, optimizer, nested = self.engine.weights.clone(), self.optimizer, self._in_trial
        self.optimizer, self._in_trial = self._new_optimizer(), True
        try:
            yield
        finally:
            self.optimizer, self._in_trial = optimizer, nested
            self.engine.weights.copy_(weights)
            self.engine.publish()

    def step(self, gradient: Vector, frozen: Vector | None = None) -> None:
        self.optimizer.step(gradient._shard, None if frozen is None else frozen._shard, self.lr)
        self.engine.publish()

    @property
    def _is_at_start(self) -> bool:
        """Whether the weights are still f_0's."""
        return not (self.optimizer.steps or self._in_trial)

    def _estimate_fisher(self, rows: Sequence[Example]) -> Vector:
        def own_loss(alone: Sequence[Example]) -> Tensor:
            return self._loss(self._training_loss(alone), False, alone)

        with self.task.measuring_fisher(self.engine.model) if self._is_at_start else nullcontext():
            total = self._differentiate(rows, own_loss, squared=True)
        total *= 1 / max(len(rows), 1)
        return total

    def _training_loss(self, rows: Sequence[Example]) -> RowLoss:
        # The whole batch's counts, so that the result does not depend on how the batch is cut.
        mean = self.config.reduction == "mean"
        tokens = sum(len(row.targets) for row in rows) if mean else 1
        choices = max(1, sum(bool(row.distractors) for row in rows)) if mean else 1

        def row_loss(row: Example, output: Output) -> Tensor:
            loss = output.token_losses.sum() / tokens
            return loss if output.choice_loss is None else loss + output.choice_loss / choices

        return row_loss

    def _loss(self, row_loss: RowLoss, dropout: bool, group: Sequence[Example]) -> Tensor:
        outputs = self._outputs(group, dropout)
        return torch.stack([row_loss(row, output) for row, output in zip(group, outputs, strict=True)]).sum()

    def _outputs(self, group: Sequence[Example], dropout: bool) -> list[Output]:
        if dropout:
            # Masks follow from the step and the rows: a repeated pass repeats them, and shifts no other's.
            generator = torch.cuda if self.layout.device.type == "cuda" else torch.default_generator
            generator.manual_seed(hash((self.seed, self.optimizer.steps, *(row.inputs for row in group))))
        return self.task.outputs(self.engine.model.train(dropout), group, self.config.label_smoothing)

    def _differentiate(
        self, rows: Sequence[Example], loss: Callable[[Sequence[Example]], Tensor], squared: bool = False
    ) -> Vector:
        """The gradient of the sum of the passes' losses or, if `squared`, the sum of each row's square."""
        if not rows:
            return Vector(torch.zeros_like(self.engine.weights), self.layout)

        def forward(group: list[int]) -> Tensor:
            # A rank without rows must still join the pass, with one that counts for nothing.
            return loss([rows[index] for index in group]) if group else 0 * loss(rows[:1])

        passes = [
            partial(forward, group) for group in self._my_groups(rows, 0 if squared else self.pass_tokens)
        ]
        with torch.enable_grad():
            shard = self.engine.squared_gradients(passes) if squared else self.engine.gradient(passes)
        return Vector(shard, self.layout)

    def _collect(
        self, rows: Sequence[Example], compute: Callable[[Sequence[Example]], list[T]], tokens: int
    ) -> list[T]:
        """One result a row, each computed on one rank and known to all."""
        mine: dict[int, T] = {}
        with torch.no_grad():
            for group in self._my_groups(rows, tokens):
                results = compute([rows[index] for index in group] or rows[:1])
                mine.update(zip(group, results, strict=False))
        return self._from_all(mine)

    def _from_all(self, mine: dict[int, T]) -> list[T]:
        gathered: list[Any] = [None] * self.engine.world_size
        dist.all_gather_object(gathered, mine)
        merged = {index: result for results in gathered for index, result in results.items()}
        return [merged[index] for index in range(len(merged))]

    def _my_groups(self, rows: Sequence[Example], tokens: int) -> list[list[int]]:
        lengths = list(map(self.task.length, rows))
        self.tokens += sum(lengths)
        return deal(lengths, tokens, self.task.pads, self.engine.rank, self.engine.world_size)
