"""The part of `strategies.Learner` that only runs the model, and so needs no DeepSpeed engine."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from cluster import collectives
from cluster.config import ClusterConfig, UpdateConfig
from cluster.diagnostics import Diagnostics
from cluster.errors import TrainingError
from cluster.layout import Layout
from cluster.passes import deal
from cluster.task import TrainableTask, without_features
from strategies import Draft, Example, LayerState, Learner, Output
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
        self.has_labels, self.are_right, self.embeddings = task.has_labels, task.are_right, task.embeddings
        self.encoder_reads, self.entailment = task.encoder_reads, task.entailment
        self.diagnostics = Diagnostics()
        self.progress = 0.0
        """The share of the run that lies before the next step."""
        self.tokens = 0
        """How many tokens have gone through the model, on all ranks, without padding."""
        self.writes = 0
        """How often the weights have been changed."""

    def __getattr__(self, name: str) -> Any:
        if name in vars(Learner) and not name.startswith("_"):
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

    def measure(self, rows: Sequence[Example], read: Callable[[Output], T]) -> list[T]:
        return self._collect(
            rows, lambda group: list(map(read, self._outputs(group, False))), self.pass_tokens
        )

    def losses(self, rows: Sequence[Example]) -> list[float]:
        reduce = torch.mean if self.config.reduction == "mean" else torch.sum
        with without_features():
            return self.measure(rows, lambda out: (reduce(out.token_losses) + (out.choice_loss or 0)).item())

    def correct(self, rows: Sequence[Example]) -> list[bool]:
        def of_group(group: Sequence[Example]) -> list[bool]:
            is_sharded = self.zero_stage == 3
            with self.task.pretrained.autocast(self.model, keeps_casts=not is_sharded):
                return self.task.correct(self.model.eval(), group, lockstep=is_sharded)

        # Decoding pads each row to the longest, even where a pass does not.
        return self._collect(rows, of_group, self._serve_tokens, is_padded=True)

    def drafts(self, rows: Sequence[Example], probe: str | None = None) -> list[Draft]:
        mine = range(len(rows))[self.rank :: self.world_size]
        self.tokens += sum(map(self.task.length, rows))
        own = [rows[index] for index in mine]
        drafts = self.task.drafts(self._base_model, own, probe, self._serve_tokens)
        return self._from_all(dict(zip(mine, drafts, strict=True)))

    def layer_states(self, rows: Sequence[Example], depth: float) -> list[LayerState]:
        def of_group(group: list[int]) -> list[LayerState]:
            states: list[LayerState] = []

            def read(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
                states.extend(
                    LayerState(*(part.cpu().clone() for part in own))
                    for own in zip(inputs, outputs, strict=True)
                )
                return outputs, torch.zeros(len(outputs), dtype=torch.bool)

            with torch.no_grad():
                self._edited_outputs([rows[index] for index in group], depth, read)
            return states

        return self._on_base_model(rows, of_group)

    def replaced_gradients(
        self, rows: Sequence[Example], depth: float, values: Tensor
    ) -> list[tuple[float, Tensor]]:
        def of_group(group: list[int]) -> list[tuple[float, Tensor]]:
            own, everywhere = (
                values[group].detach().requires_grad_(),
                torch.ones(len(group), dtype=torch.bool),
            )
            with torch.enable_grad():
                outputs = self._edited_outputs(
                    [rows[index] for index in group], depth, lambda *_: (own, everywhere)
                )
                losses = torch.stack([output.token_losses.sum() for output in outputs])
                (gradients,) = torch.autograd.grad(losses.sum(), own)
            return list(zip(losses.tolist(), map(torch.clone, gradients), strict=True))

        return self._on_base_model(rows, of_group)

    def admit(self, rows: Sequence[Example]) -> Sequence[Example]:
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

    def _outputs(self, group: Sequence[Example], dropout: bool) -> list[Output]:
        with self.task.pretrained.autocast(self.model, keeps_casts=False):
            return self.task.outputs(self.model.train(dropout), group, self.config.label_smoothing)

    def _edited_outputs(self, group: Sequence[Example], depth: float, edit: Edit) -> list[Output]:
        model, source = self._base_model.requires_grad_(False), self.task.pretrained
        with source.autocast(model), source.editing(model, depth, edit):
            return self.task.outputs(model, group, 0.0)

    def _on_base_model(self, rows: Sequence[Example], compute: Callable[[list[int]], list[T]]) -> list[T]:
        """Return one result a row. f_0 is whole on each rank, so a rank without rows makes no pass."""
        groups = filter(None, self._my_groups(rows, self.pass_tokens))
        return self._from_all(
            {index: own for group in groups for index, own in zip(group, compute(group), strict=True)}
        )

    def _collect(
        self,
        rows: Sequence[Example],
        compute: Callable[[Sequence[Example]], list[T]],
        tokens: int,
        is_padded: bool = False,
    ) -> list[T]:
        """Return one result a row, each computed on one rank and known to all."""
        mine: dict[int, T] = {}
        with torch.no_grad():
            for group in self._my_groups(rows, tokens, is_padded):
                results = compute([rows[index] for index in group] or rows[:1])
                mine.update(zip(group, results, strict=False))
        return self._from_all(mine)

    def _from_all(self, mine: dict[int, T]) -> list[T]:
        gathered = collectives.all_gather(mine)
        merged = {index: result for results in gathered for index, result in results.items()}
        return [merged[index] for index in range(len(merged))]

    def _my_groups(self, rows: Sequence[Example], tokens: int, is_padded: bool = False) -> list[list[int]]:
        lengths = list(map(self.task.length, rows))
        self.tokens += sum(lengths)
        padding = self.task.pretrained.most_padding(self.device) or (tokens if is_padded else None)
        return deal(lengths, tokens, padding, self.rank, self.world_size)
