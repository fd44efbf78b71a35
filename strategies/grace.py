"""A layer's output is the value v_i if its input h is nearest to the key k_i, and ‖h − k_i‖ < ε_i.

This is GRACE, from "Aging with GRACE: Lifelong Model Editing with Discrete Key-Value Adaptors". The weights
stay those of f_0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

from pydantic import Field

import strategies
from strategies import Answer, Episode, Example, LayerState, Query, Responder, ServedModel, Strategy

if TYPE_CHECKING:
    from torch import Tensor

ROUNDING = 1e-3
"""The share of a radius by which it is kept clear of a key, so that rounding decides nothing."""


@dataclass(frozen=True)
class Codebook(Responder):
    """A responder that replaces one layer's output, for a prompt that comes within the radius of a key."""

    depth: float
    keys: Tensor
    values: Tensor
    radii: Tensor

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        import torch

        def edit(inputs: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            distance, entry = torch.cdist(inputs.cpu().double(), self.keys.double()).min(1)
            return self.values[entry], distance < self.radii[entry]

        with model.editing(self.depth, edit):
            return model.answer(queries)


class Grace(Strategy):
    """GRACE: keep a codebook in one layer, whose trained values replace its output near corrected prompts."""

    name = "grace"
    asks_base_model = True
    alone = True
    trains_weights = False

    class Options(strategies.Options):
        depth: float = Field(0.75, gt=0, le=1)
        """The share of the blocks up to the one that is edited; of the encoder's, if there is one."""
        radius: float = Field(1.0, gt=0)
        """How near a prompt must be to a new entry's key, for that entry to apply."""
        steps: int = Field(100, ge=1)
        """The most Adam steps on a value."""
        lr: float = Field(1.0, gt=0)
        """The learning rate of a value. T5's states reach the thousands, and it learns sooner at 200."""
        stop_below: float = Field(0.25, ge=0)
        """A value's training ends once −log p of its answer is lower."""

    options: Options

    def start(self) -> None:
        self.rows: list[Example] = []
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []
        self.radii: list[float] = []

    def after_update(self, episode: Episode) -> None:
        # A label that f_0 has no row for has no loss, and no value could bring it about.
        errors = list(compress(episode.errors, self.learner.losses(episode.errors)))
        entries = list(map(self.enter, errors, self.learner.layer_states(errors, self.options.depth)))
        if rows := dict(zip(entries, errors, strict=True)):  # An entry learns from its newest error.
            self.train(rows)

    def enter(self, row: Example, state: LayerState) -> int:
        """Return the entry that is to answer `row`: the nearest, widened to reach it, or else a new one."""
        import torch

        radius = self.options.radius
        if self.keys:
            distances = (torch.stack(self.keys) - state.input).norm(dim=1)
            near = int(distances.argmin())
            distance, other = distances[near].item(), self.rows[near]
            is_close = distance <= self.radii[near] + radius
            if other.inputs == row.inputs or (is_close and other.targets == row.targets):
                self.rows[near] = other if other.targets == row.targets else row
                self.radii[near] = max(self.radii[near], distance * (1 + ROUNDING))
                return near
            if is_close:
                radius = self.radii[near] = distance / 2
        self.rows.append(row)
        self.keys.append(state.input)
        self.values.append(state.output)
        self.radii.append(radius)
        return len(self.keys) - 1

    def train(self, rows: dict[int, Example]) -> None:
        """Train the value of each of these entries on its row. They share passes, and nothing else."""
        import torch

        options, values = self.options, {entry: self.values[entry].clone() for entry in rows}
        optimizer = torch.optim.Adam(values.values(), options.lr)
        for _ in range(options.steps):
            together = torch.stack([values[entry] for entry in rows])
            found = self.learner.replaced_gradients(list(rows.values()), options.depth, together)
            for entry, (loss, gradient) in zip(rows, found, strict=True):
                values[entry].grad = gradient if loss > options.stop_below else None
            if not (rows := {entry: row for entry, row in rows.items() if values[entry].grad is not None}):
                break
            optimizer.step()
        for entry, value in values.items():
            self.values[entry] = value.detach()

    def policy(self) -> Codebook | None:
        import torch

        if not self.keys:
            return None
        tensors = torch.stack(self.keys), torch.stack(self.values), torch.tensor(self.radii)
        return Codebook(self.options.depth, *tensors)
