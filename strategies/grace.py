"""A layer's output is the value v_i if its input h is nearest to the key k_i, and ‖h − k_i‖ < ε_i.

This is GRACE, from "Aging with GRACE: Lifelong Model Editing with Discrete Key-Value Adaptors". The weights
stay those of f_0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

from pydantic import Field

import strategies
from strategies import Answer, Episode, Example, LayerState, Query, Responder, ServedModel, Strategy
from strategies.responder import Edit
from strategies.texts import digest

if TYPE_CHECKING:
    from torch import Tensor

ROUNDING = 1e-3
"""The share of a radius by which it is kept clear of a key, so that rounding decides nothing."""


@dataclass(frozen=True)
class Codebook(Responder):
    """A responder that replaces one layer's output, for a prompt that comes within the radius of a key.

    A query that the model cannot read whole may have the key of any other, so it gets only its own entry.
    """

    depth: float
    keys: Tensor
    values: Tensor
    radii: Tensor
    entries: dict[str, int] | None = None
    """The entry of each corrected query, by the hash of its text. Format 2 did not keep these."""

    def respond(self, queries: Sequence[Query], model: ServedModel) -> list[Answer]:
        by_key, unedited, by_entry = [], [], defaultdict(list)
        for query in queries:
            entry = (self.entries or {}).get(_text_hash(query))
            if entry is not None and (self.radii[entry] == 0 or not model.reads_whole(query)):
                by_entry[entry].append(query)
            elif self.entries is None or model.reads_whole(query):
                by_key.append(query)
            else:
                unedited.append(query)
        answers = dict(zip(unedited, model.answer(unedited), strict=True))
        edits: list[tuple[Edit, list[Query]]] = [(self._nearest_value, by_key)]
        edits += [(partial(self._value_of, entry), group) for entry, group in by_entry.items()]
        for edit, group in edits:
            with model.editing(self.depth, edit):
                answers.update(zip(group, model.answer(group), strict=True))
        return [answers[query] for query in queries]

    def _nearest_value(self, inputs: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        import torch

        distances = torch.cdist(inputs.cpu().double(), self.keys.double())
        distance, entry = distances.masked_fill(self.radii == 0, torch.inf).min(1)
        return self.values[entry], distance < self.radii[entry]

    def _value_of(self, entry: int, inputs: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        import torch

        return self.values[[entry] * len(inputs)], torch.ones(len(inputs), dtype=torch.bool)


class Grace(Strategy):
    """GRACE: keep a codebook in one layer, whose trained values replace its output near corrected prompts."""

    name = "grace"
    title = "GRACE"
    asks_base_model = True
    alone = True
    stores_answers = False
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
        self.entries: dict[str, int] = {}

    def load_state(self, state: dict[str, Any]) -> None:
        # Format 2 kept only one query of each entry.
        known = {_text_hash(row): entry for entry, row in enumerate(state["rows"])}
        super().load_state({"entries": known} | state)

    def after_update(self, episode: Episode) -> None:
        # A label that f_0 has no row for has no loss, and no value could bring it about.
        errors = list(compress(episode.errors, self.learner.losses(episode.errors)))
        entries = list(map(self.enter, errors, self.learner.layer_states(errors, self.options.depth)))
        self.entries.update(zip(map(_text_hash, errors), entries, strict=True))
        if rows := dict(zip(entries, errors, strict=True)):  # An entry learns from its newest error.
            self.train(rows)

    def enter(self, row: Example, state: LayerState) -> int:
        """Return the entry that is to answer `row`: the nearest, widened to reach it, or else a new one."""
        import torch

        radius = self.options.radius
        if self.keys:
            distances = (torch.stack(self.keys) - state.input).norm(dim=1)
            same = (
                entry
                for entry, other in enumerate(self.rows)
                if other.inputs == row.inputs and other.key == row.key
            )
            near = next(same, int(distances.argmin()))
            distance, other = distances[near].item(), self.rows[near]
            is_close = distance <= self.radii[near] + radius
            if other.inputs == row.inputs and other.key != row.key:
                radius = 0.0  # No key tells the two queries apart, so this one is found by its text.
            elif other.key == row.key or (is_close and other.targets == row.targets):
                self.rows[near] = other if other.targets == row.targets else row
                if other.key != row.key:
                    self.radii[near] = max(self.radii[near], distance * (1 + ROUNDING))
                return near
            elif is_close:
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
        return Codebook(self.options.depth, *tensors, entries=dict(self.entries))


def _text_hash(query: Query | Example) -> str:
    return digest(query.question) + digest(query.context) + query.uncut
