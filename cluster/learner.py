"""`strategies.Learner`, on a ZeRO engine."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cluster.config import ClusterConfig, UpdateConfig
from cluster.engine import Engine
from cluster.errors import DivergedError, TrainingError
from cluster.folders import Folder
from cluster.inference import InferenceLearner
from cluster.optimizer import ShardOptimizer
from cluster.task import TrainableTask, without_features
from strategies import Example, Output, Vector

Weights = dict[str, np.ndarray]
RowLoss = Callable[[Example, Output], Tensor]


class ZeroLearner(InferenceLearner):
    """The learner of strategies that train weights. `strategies.Learner` describes its methods."""

    def __init__(
        self,
        task: TrainableTask,
        update: UpdateConfig,
        cluster: ClusterConfig,
        on_gpu: bool,
        seed: int,
        fisher_files: Mapping[str, Folder],
    ) -> None:
        super().__init__(task, update, cluster, on_gpu)
        self.seed, self._fisher_files = seed, fisher_files
        model = task.pretrained.load_mapped()
        if cluster.activation_checkpointing:
            task.pretrained.recompute_activations(model)
        self.engine = Engine(model, task.pretrained.dtypes(model, self.device), cluster.zero_stage, on_gpu)
        self.model, self.zero_stage = self.engine.model, self.engine.zero_stage
        self.shards = self.layout = self.engine.layout
        self._new_optimizer = partial(
            ShardOptimizer,
            self.engine.weights,
            self.layout,
            update,
            cluster.offload_optimizer,
            task.pretrained.head,
        )
        self.optimizer = self._new_optimizer()
        self._known_fishers: Mapping[str, Callable[[], Weights]] | None = None
        self._new_fishers: dict[str, Vector] = {}

    @property
    def lr(self) -> float:
        annealed = self.config.schedule == "cosine"
        return self.config.lr * ((1 + math.cos(math.pi * self.progress)) / 2 if annealed else 1)

    def weights(self) -> Vector:
        return Vector(self.engine.weights.clone(), self.layout)

    def set_weights(self, weights: Vector) -> None:
        self.engine.weights.copy_(weights._shard)
        self.engine.publish()
        self.writes += 1

    @contextmanager
    def using(self, weights: Vector) -> Iterator[None]:
        with self.trial():
            self.set_weights(weights)
            yield

    def gradient(self, rows: Sequence[Example], loss: RowLoss | None = None) -> Vector:
        with nullcontext() if loss else without_features():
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

        with without_features(), sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
            return self._differentiate(rows, slope)

    def fisher(self, rows: Sequence[Example]) -> Vector:
        if self._known_fishers is None or self.writes:
            return self._estimate_fisher(rows)
        inputs = (self.task.fingerprint, self.config.reduction, self.config.label_smoothing, tuple(rows))
        key = hashlib.sha256(repr(inputs).encode()).hexdigest()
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
        """Fetch each Fisher of f_0 that is `known`, within the block. Yield those that had to be computed."""
        self._known_fishers = known
        try:
            yield self._new_fishers
        finally:
            self._known_fishers, self._new_fishers = None, {}

    def check_finite(self, rows: Sequence[Example]) -> None:
        """Raise if a weight is not finite, or the loss on `rows` is not, which it can be though all are."""
        if not self.layout.tensor_sums(self.engine.weights).isfinite().all():
            raise DivergedError("the weights are not finite")
        tokens, losses = self.tokens, self.losses(rows)
        self.tokens = tokens  # It is no part of the strategy's work.
        if not all(map(math.isfinite, losses)):
            raise DivergedError("the loss after the last step is not finite")

    @contextmanager
    def trial(self) -> Iterator[None]:
        weights, optimizer, writes = self.weights(), self.optimizer, self.writes
        self.optimizer = self._new_optimizer()
        try:
            yield
        finally:
            self.set_weights(weights)
            self.optimizer, self.writes = optimizer, writes

    def step(self, gradient: Vector, frozen: Vector | None = None) -> None:
        self.optimizer.step(gradient._shard, None if frozen is None else frozen._shard, self.lr)
        self.engine.publish()
        self.writes += 1

    def admit(self, rows: Sequence[Example]) -> Sequence[Example]:
        return self.task.admit(self.model, rows)

    def state(self) -> dict[str, Any]:
        return {
            "task": self.task.state(self.model),
            "weights": Vector(self.engine.weights, self.layout),
            "moments": {name: Vector(shard, self.layout) for name, shard in self.optimizer.moments.items()},
            "steps": self.optimizer.steps,
            "writes": self.writes,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.set_weights(state["weights"])
        self.task.load_state(self.model, state.get("task"))
        optimizer = self.optimizer
        moments, optimizer.steps = state.get("moments", {}), state.get("steps", 0)  # A finished run has none.
        optimizer.moments = {name: each._shard.to(optimizer.home) for name, each in moments.items()}
        self.writes = state.get("writes", state.get("steps", 1))

    def close(self) -> None:
        self.engine.close()

    def _frozen_weights(self) -> list[tuple[str, Tensor]]:
        whole = () if self.zero_stage == 3 else self.model.named_parameters()
        return [(name, weights) for name, weights in whole if not weights.requires_grad]

    def _estimate_fisher(self, rows: Sequence[Example]) -> Vector:
        def own_loss(alone: Sequence[Example]) -> Tensor:
            return self._loss(self._training_loss(alone), False, alone)

        with (
            without_features(),
            nullcontext() if self.writes else self.task.pretrained.measuring_fisher(self.model),
        ):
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
        return super()._outputs(group, dropout)

    def _differentiate(
        self, rows: Sequence[Example], loss: Callable[[Sequence[Example]], Tensor], squared: bool = False
    ) -> Vector:
        """Return the gradient of the passes' summed losses or, if `squared`, the sum of each row's square."""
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
