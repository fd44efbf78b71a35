"""`strategies.Learner`, on a ZeRO engine."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cluster.config import ClusterConfig, UpdateConfig
from cluster.errors import DivergedError, TrainingError
from cluster.folders import Folder
from cluster.training.engine import Engine
from cluster.training.inference import InferenceLearner
from cluster.training.optimizer import ShardOptimizer
from cluster.training.task import TrainableTask, without_features
from strategies import Example, Loss, Output, Vector
from strategies.learner import ModelVersion

Weights = dict[str, np.ndarray]
RowLoss = Callable[[Example, Output], Tensor]
Pass = Callable[[], Tensor]
"""One forward pass, which returns its part of the loss."""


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
        dtype = torch.bfloat16 if task.language_model.precision(self.device) == "bf16" else torch.float32
        self.engine = Engine(model, dtype, cluster.zero_stage, on_gpu)
        self.model, self.zero_stage = self.engine.model, self.engine.zero_stage
        self.model.eval()  # New layers, such as adapters, begin in another mode than the rest.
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
        layers = [layer for layer in self.model.modules() if isinstance(layer, torch.nn.Dropout)]
        self._has_dropout = task.pretrained.has_dropout or any(layer.p for layer in layers)
        # Activation checkpointing works only in training mode.
        self._always_trains = cluster.activation_checkpointing and not self._has_dropout
        self._writes_before_update = 0
        self._previous_weights: Vector | None = None
        self._known_fishers: Mapping[str, Callable[[], Weights]] | None = None
        self._new_fishers: dict[str, Vector] = {}

    @property
    def lr(self) -> float:
        annealed = self.config.schedule == "cosine"
        return self.config.lr * ((1 + math.cos(math.pi * self.progress)) / 2 if annealed else 1)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {segment.name: tuple(segment.shape) for segment in self.layout.segments}

    def begin_update(self, keeps_previous: bool) -> None:
        super().begin_update(keeps_previous)
        self._writes_before_update = self.writes
        self._previous_weights = self.weights() if keeps_previous else None

    def weights(self) -> Vector:
        return Vector(self.engine.weights.clone(), self.layout)

    def vector(self, tensors: Mapping[str, Tensor]) -> Vector:
        for name, tensor in tensors.items():
            shape = self.layout.segment(name).shape
            if tensor.shape != shape:
                raise TrainingError(f"'{name}' has the shape {tuple(shape)}, and not {tuple(tensor.shape)}")
        return Vector(self.layout.scatter(tensors), self.layout)

    def set_weights(self, weights: Vector) -> None:
        self.engine.weights.copy_(weights._shard)
        self.engine.publish()
        self.writes += 1

    def restart(self, weights: Vector) -> None:
        self.set_weights(weights)
        self.optimizer = self._new_optimizer()

    @contextmanager
    def using(self, weights: Vector) -> Iterator[None]:
        with self.trial():
            self.set_weights(weights)
            yield

    def likelihood(self, rows: Sequence[Example], weight: float = 1.0) -> Loss:
        return Loss.of_rows(rows, self._row_likelihood(rows), weight, reads_features=False)

    def gradient(self, rows: Sequence[Example], loss: RowLoss | None = None) -> Vector:
        return self.gradient_of(Loss.of_rows(rows, loss) if loss else self.likelihood(rows))

    def gradient_of(self, *losses: Loss) -> Vector:
        # A pass's dropout masks follow from its rows. Passes of its own keep a loss's, whatever joins it.
        sharing = [[loss] for loss in losses] if self._has_dropout else [list(losses)]
        passes = [forward for shared in sharing for forward in self._passes(shared, self.pass_tokens)]
        return self._differentiate(passes)

    def hessian_product(self, rows: Sequence[Example], vector: Vector) -> Vector:
        if self.engine.zero_stage == 3:
            raise TrainingError("hessian_product needs cluster.zero_stage=1 or 2")
        direction = [tensor for _, tensor in self.layout.gather(vector._shard)]
        parameters = list(self.engine.parameters.values())

        def slope(forward: Pass) -> Tensor:
            gradients = torch.autograd.grad(forward(), parameters, create_graph=True, materialize_grads=True)
            return torch.stack([(g * v).sum() for g, v in zip(gradients, direction, strict=True)]).sum()

        passes = self._passes([self.likelihood(rows)], self.pass_tokens)
        with sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
            return self._differentiate([partial(slope, forward) for forward in passes])

    def fisher(self, rows: Sequence[Example]) -> Vector:
        if self._known_fishers is None or self.writes:
            return self._estimate_fisher(rows)
        inputs = (self.task.fingerprint, self.config.reduction, self.config.label_smoothing, tuple(rows))
        key = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if key in self._known_fishers:
            arrays = self._known_fishers[key]()
            return self.vector({name: torch.from_numpy(array) for name, array in arrays.items()})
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
        if not math.isfinite(self.layout.total(self.engine.weights)):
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

    def step(self, gradient: Vector, frozen: Vector | None = None, consumes: bool = False) -> None:
        """Do as `Learner.step`. If it `consumes` the gradient, it clips that in place."""
        self.optimizer.step(gradient._shard, None if frozen is None else frozen._shard, self.lr, consumes)
        self.engine.publish()
        self.writes += 1

    def register_labels(self, rows: Sequence[Example]) -> Sequence[Example]:
        return self.task.pretrained.register_labels(self.model, rows)

    def state(self) -> dict[str, Any]:
        return {
            "task": self.task.pretrained.state(self.model),
            "weights": Vector(self.engine.weights, self.layout),
            "moments": {name: Vector(shard, self.layout) for name, shard in self.optimizer.moments.items()},
            "steps": self.optimizer.steps,
            "writes": self.writes,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.set_weights(state["weights"])
        self.task.pretrained.load_state(self.model, state.get("task"))
        optimizer = self.optimizer
        moments, optimizer.steps = state.get("moments", {}), state.get("steps", 0)  # A finished run has none.
        optimizer.moments = {name: optimizer.at_home(moment._shard) for name, moment in moments.items()}
        self.writes = state.get("writes", state.get("steps", 1))

    def close(self) -> None:
        self.engine.close()

    def _frozen_weights(self) -> list[tuple[str, Tensor]]:
        whole = () if self.zero_stage == 3 else self.model.named_parameters()
        return [(name, weights) for name, weights in whole if not weights.requires_grad]

    @cached_property
    def _base_weights(self) -> Vector:
        initial = dict(self.task.pretrained.load_mapped().named_parameters())
        return Vector(self.layout.scatter(initial), self.layout)

    def _using_version(self, version: ModelVersion) -> AbstractContextManager[None]:
        if version == "base" and self.writes:
            return self.using(self._base_weights)
        if version == "previous" and self.writes != self._writes_before_update:
            if self._previous_weights is None:
                raise TrainingError(
                    "`learner.logprobs` was asked for the previous version after the weights had changed. "
                    "Ask in `before_update`, or give the strategy asks_previous_model = True"
                )
            return self.using(self._previous_weights)
        return nullcontext()

    def _estimate_fisher(self, rows: Sequence[Example]) -> Vector:
        def loss_alone(row: Example, output: Output) -> Tensor:
            return self._row_likelihood([row])(row, output)

        loss = replace(Loss.of_rows(rows, loss_alone, reads_features=False), dropout=False)
        with nullcontext() if self.writes else self.task.pretrained.measuring_fisher(self.model):
            total = self._differentiate(self._passes([loss], tokens=0), squared=True)  # One row a pass.
        total *= 1 / max(len(rows), 1)
        return total

    def _row_likelihood(self, rows: Sequence[Example]) -> RowLoss:
        # The whole batch's counts, so that the result does not depend on how the batch is cut.
        mean = self.config.reduction == "mean"
        tokens = sum(len(row.targets) for row in rows) if mean else 1
        choices = max(1, sum(bool(row.distractors) for row in rows)) if mean else 1

        def row_loss(row: Example, output: Output) -> Tensor:
            loss = output.token_losses.sum() / tokens
            return loss if output.choice_loss is None else loss + output.choice_loss / choices

        return row_loss

    def _passes(self, losses: Sequence[Loss], tokens: int) -> list[Pass]:
        """Return this rank's forward passes, of at most `tokens`, over the groups of all of these losses."""
        terms = [(loss, group) for loss in losses for group in loss.groups]

        def forward(indices: list[int]) -> Tensor:
            if not indices:  # A rank without rows must still join the pass, with one that counts for nothing.
                return 0 * self._forward(terms[:1])
            return self._forward([terms[index] for index in indices])

        return [
            partial(forward, indices) for indices in self._my_passes([group for _, group in terms], tokens)
        ]

    def _forward(self, terms: Sequence[tuple[Loss, Sequence[Example]]]) -> Tensor:
        """Run these groups in one pass, and return the sum of their losses."""
        rows = [row for _, group in terms for row in group]
        training = self._always_trains or any(loss.dropout for loss, _ in terms)
        # Masks follow from the step and the rows: a repeated pass repeats them, and shifts no other's.
        generator = torch.cuda if self.layout.device.type == "cuda" else torch.default_generator
        generator.manual_seed(hash((self.seed, self.optimizer.steps, *(row.inputs for row in rows))))
        with nullcontext() if any(loss.reads_features for loss, _ in terms) else without_features():
            outputs = self._outputs(rows, training)

        values, start = [], 0
        for loss, group in terms:
            value = loss.function(group, outputs[start : start + len(group)])
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise TrainingError("the function of a loss must return a tensor that holds one number")
            values.append(loss.weight * value.reshape(()))
            start += len(group)
        total = torch.stack(values).sum()
        # Every head needs a gradient: for ranks to reduce the same tensors, and for stage 3's hooks to pair.
        if self.world_size > 1 or self.engine.zero_stage == 3:
            total = total + 0 * self._row_likelihood(rows)(rows[0], outputs[0])
        return total

    def _differentiate(self, passes: Sequence[Pass], squared: bool = False) -> Vector:
        """Return the gradient of the passes' summed losses or, if `squared`, the sum of each one's square."""
        if not passes:
            return Vector(torch.zeros_like(self.engine.weights), self.layout)
        with torch.enable_grad():
            shard = self.engine.squared_gradients(passes) if squared else self.engine.gradient(passes)
        return Vector(shard, self.layout)
