"""The part of `strategies.Learner` that only runs the model, and so needs no DeepSpeed engine."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from random import Random
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from cluster.config import ClusterConfig, UpdateConfig
from cluster.errors import TrainingError
from cluster.training import collectives
from cluster.training.diagnostics import Diagnostics
from cluster.training.layout import Layout
from cluster.training.passes import passes_of_rank
from cluster.training.task import TrainableTask, without_features
from strategies import Draft, Example, LayerState, Learner, Output, Query
from strategies.encodings import Encodings
from strategies.learner import ModelVersion
from strategies.responder import Edit

T = TypeVar("T")


class InferenceLearner:
    """The learner of strategies that train no weights. It loads f_0 only if they ask about it."""

    zero_stage: int | None = None
    shards: Layout | None = None
    """The layout of its vectors, if it has any."""

    def __init__(
        self, task: TrainableTask, update: UpdateConfig, cluster: ClusterConfig, on_gpu: bool
    ) -> None:
        self.task, self.config, self.device = task, update, "cuda" if on_gpu else "cpu"
        self.rank, self.world_size = collectives.rank(), collectives.world_size()
        self.pass_tokens, self._serve_tokens = cluster.pass_tokens, cluster.serve_tokens
        self.has_labels = task.has_labels
        self.are_right = task.are_right
        self.embeddings = task.auxiliary_models.embeddings
        self.encoder_reads = task.auxiliary_models.encoder_reads
        self.entailment = task.auxiliary_models.entailment
        self.diagnostics = Diagnostics()
        self.rng = Random()
        """The source of `sample`'s draws. The trainer seeds it for each update."""
        self.progress = 0.0
        """The share of the run that lies before the next step."""
        self.tokens = 0
        """How many tokens have gone through the model, on all ranks, without padding."""
        self.writes = 0
        """How often the weights have been changed."""

    def __getattr__(self, name: str) -> Any:
        if hasattr(Learner, name) and not name.startswith("_"):
            raise TrainingError(f"`learner.{name}` is only for a strategy with trains_weights = True")
        return object.__getattribute__(self, name)

    @cached_property
    def model(self) -> torch.nn.Module:
        return self._base_model

    def batches(self, rows: Sequence[Example]) -> list[list[Example]]:
        size = self.config.batch_size
        return [list(rows[start : start + size]) for start in range(0, len(rows), size)]

    def record(self, name: str, value: float) -> None:
        self.diagnostics.record(name, value)

    def begin_update(self, keeps_previous: bool) -> None:
        """Start an update's diagnostics. With `keeps_previous`, its first weights stay known to its end."""
        self.diagnostics = Diagnostics()

    def encode(self, query: Query, reply: str) -> Example:
        row = self.task.example(query, [reply])
        return self.register_labels([row])[0] if row.is_trainable else row

    def sample(self, queries: Sequence[Query], count: int = 1, temperature: float = 1.0) -> list[list[str]]:
        if count < 1 or not temperature >= 0:
            raise TrainingError("`learner.sample` needs a count of 1 or more, and a temperature of 0 or more")
        repeated = [query for query in queries for _ in range(count)]
        seeds = [self.rng.getrandbits(63) for _ in repeated]

        def of_pass(indices: list[int]) -> list[str]:
            batch, batch_seeds = _at(repeated, indices), _at(seeds, indices)
            return self.task.sample_replies(self.model, batch, temperature, batch_seeds, self.zero_stage == 3)

        replies = self._decode([self.task.example(query, ()) for query in repeated], of_pass)
        return [replies[start : start + count] for start in range(0, len(replies), count)]

    def correct(self, rows: Sequence[Example]) -> list[bool]:
        def of_pass(indices: list[int]) -> list[bool]:
            return self.task.correct(self.model, _at(rows, indices), lockstep=self.zero_stage == 3)

        return self._decode(rows, of_pass)

    def measure(self, rows: Sequence[Example], read: Callable[[Output], T]) -> list[T]:
        return self._measure(rows, lambda row, output: read(output))

    def losses(self, rows: Sequence[Example]) -> list[float]:
        reduce = torch.mean if self.config.reduction == "mean" else torch.sum
        with without_features():
            return self.measure(rows, lambda out: (reduce(out.token_losses) + (out.choice_loss or 0)).item())

    def logprobs(self, rows: Sequence[Example], version: ModelVersion = "current") -> list[float]:
        if version not in get_args(ModelVersion):
            raise TrainingError(f"`learner.logprobs` got {version!r}; use one of {get_args(ModelVersion)}")
        if not rows:
            return []
        with self._using_version(version), without_features():
            return self._measure(rows, lambda row, output: output.logprob(row).item())

    def drafts(self, rows: Sequence[Example], probe: str | None = None) -> list[Draft]:
        indices = range(len(rows))[self.rank :: self.world_size]
        self.tokens += sum(map(self.task.pretrained.length, rows))
        drafts = self.task.drafts(self._base_model, _at(rows, indices), probe, self._serve_tokens)
        return _from_all_ranks(dict(zip(indices, drafts, strict=True)))

    def encodings(self, queries: Sequence[Query]) -> Encodings:
        return self.task.encodings(self._base_model, queries, self._serve_tokens)

    def layer_states(self, rows: Sequence[Example], depth: float) -> list[LayerState]:
        def of_pass(indices: list[int]) -> list[LayerState]:
            states: list[LayerState] = []

            def read(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
                for row_input, row_output in zip(inputs, outputs, strict=True):
                    states.append(LayerState(row_input.cpu().clone(), row_output.cpu().clone()))
                return outputs, torch.zeros(len(outputs), dtype=torch.bool)

            with torch.no_grad():
                self._edited_outputs(_at(rows, indices), depth, read)
            return states

        return self._on_base_model(rows, of_pass)

    def replaced_gradients(
        self, rows: Sequence[Example], depth: float, values: Tensor
    ) -> list[tuple[float, Tensor]]:
        def of_pass(indices: list[int]) -> list[tuple[float, Tensor]]:
            replacements = values[indices].detach().requires_grad_()
            everywhere = torch.ones(len(indices), dtype=torch.bool)
            with torch.enable_grad():
                outputs = self._edited_outputs(
                    _at(rows, indices), depth, lambda *_: (replacements, everywhere)
                )
                losses = torch.stack([output.token_losses.sum() for output in outputs])
                (gradients,) = torch.autograd.grad(losses.sum(), replacements)
            return list(zip(losses.tolist(), map(torch.clone, gradients), strict=True))

        return self._on_base_model(rows, of_pass)

    def register_labels(self, rows: Sequence[Example]) -> Sequence[Example]:
        """Let the model under training know what this feedback names. Here there is none."""
        return rows

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold of it. The values are not copies."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take up what `state` returned."""

    def close(self) -> None:
        """Free what would outlive it."""

    @cached_property
    def _base_model(self) -> torch.nn.Module:
        return self.task.pretrained.load_to_serve(self.device, adapted=False, beside=self._frozen_weights())

    def _frozen_weights(self) -> list[tuple[str, Tensor]]:
        """Return the parameters of the model under training that never change."""
        return []

    def _using_version(self, version: ModelVersion) -> AbstractContextManager[None]:
        """Return a block in which the model has that version's weights. Here they never change."""
        return nullcontext()

    def _outputs(self, rows: Sequence[Example], training: bool) -> list[Output]:
        if self.model.training != training:  # It visits every module, for a tenth of a step on a GPU.
            self.model.train(training)
        with self.task.pretrained.autocast(self.model, keeps_casts=False):
            return self.task.outputs(self.model, rows, self.config.label_smoothing)

    def _edited_outputs(self, rows: Sequence[Example], depth: float, edit: Edit) -> list[Output]:
        model, source = self._base_model.requires_grad_(False), self.task.pretrained
        with source.autocast(model), source.editing(model, depth, edit):
            return self.task.outputs(model, rows, 0.0)

    def _measure(self, rows: Sequence[Example], read: Callable[[Example, Output], T]) -> list[T]:
        def of_pass(indices: list[int]) -> list[T]:
            batch = _at(rows, indices)
            return list(map(read, batch, self._outputs(batch, training=False)))

        return self._collect(self._my_passes(_singly(rows), self.pass_tokens), of_pass)

    def _decode(self, rows: Sequence[Example], decode: Callable[[list[int]], list[T]]) -> list[T]:
        def of_pass(indices: list[int]) -> list[T]:
            with self.task.pretrained.autocast(self.model.eval(), keeps_casts=self.zero_stage != 3):
                return decode(indices)

        # Decoding pads each row to the longest, even where a teacher-forced pass does not.
        return self._collect(self._my_passes(_singly(rows), self._serve_tokens, is_padded=True), of_pass)

    def _on_base_model(self, rows: Sequence[Example], compute: Callable[[list[int]], list[T]]) -> list[T]:
        """Return one result a row. f_0 is whole on each rank, so a rank without rows makes no pass."""
        results: dict[int, T] = {}
        for indices in filter(None, self._my_passes(_singly(rows), self.pass_tokens)):
            results.update(zip(indices, compute(indices), strict=True))
        return _from_all_ranks(results)

    def _collect(self, passes: list[list[int]], compute: Callable[[list[int]], list[T]]) -> list[T]:
        """Return one result a row, each computed on one rank and known to all."""
        results: dict[int, T] = {}
        with torch.no_grad():
            for indices in passes:
                # A rank without rows must still join the pass.
                results.update(zip(indices, compute(indices or [0]), strict=False))
        return _from_all_ranks(results)

    def _my_passes(
        self, groups: Sequence[Sequence[Example]], tokens: int, is_padded: bool = False
    ) -> list[list[int]]:
        """Return this rank's passes of at most `tokens`, as indices of groups. Count all ranks' tokens."""
        lengths = [list(map(self.task.pretrained.length, group)) for group in groups]
        self.tokens += sum(map(sum, lengths))
        padding = self.task.pretrained.most_padding(self.device) or (tokens if is_padded else None)
        return passes_of_rank(lengths, tokens, padding, self.rank, self.world_size)


def _at(items: Sequence[T], indices: Sequence[int]) -> list[T]:
    return [items[index] for index in indices]


def _singly(rows: Sequence[Example]) -> list[list[Example]]:
    return [[row] for row in rows]


def _from_all_ranks(results: dict[int, T]) -> list[T]:
    """Join each rank's results, which are by the row's index, into one list."""
    merged: dict[int, T] = {}
    for of_rank in collectives.all_gather(results):
        merged |= of_rank
    return [merged[index] for index in range(len(merged))]
