"""Saving and restoring a trainer: as a snapshot for a checkpoint, or in memory to undo an update."""

from collections.abc import Container
from copy import deepcopy
from typing import Any

from cluster.folders import Folder
from cluster.training.shards import ShardWriter
from cluster.training.snapshot import Encoder, Snapshot
from cluster.training.trainer import Trainer


def capture(trainer: Trainer, folder: Folder, only: Container[str] | None = None) -> Snapshot:
    """Return the trainer's state. Every rank calls this, and writes its shards of the vectors into `folder`.

    Only rank 0's result holds the other tensors. `only` names what to keep of the learner's state.
    """
    learner = trainer.learner
    shards = ShardWriter(folder, learner.shards) if learner.shards else None
    encoder = Encoder(shards, keep=learner.rank == 0)
    kept = {key: value for key, value in learner.state().items() if only is None or key in only}
    tree = encoder.attributes(kept, "learner") | {"parts": encode_parts(trainer, encoder)}
    tree |= {"inherited": len(trainer.spec.inherited)} if trainer.spec.inherited else {}
    return Snapshot(tree | {"shards": shards and shards.index()}, encoder.tensors)


def restore(trainer: Trainer, snapshot: Snapshot) -> None:
    """Give a new trainer the captured state, in place of `Trainer.start`. A part without one starts anew."""
    learner, tree = trainer.learner, snapshot.tree
    trainer.start(saved=tree["parts"])
    saved = {key: tree[key] for key in learner.state() if key in tree}
    if saved:
        learner.load_state(snapshot.attributes(saved, learner.shards))
    for name, part in trainer.parts.items():
        if name in tree["parts"]:
            part.load_state(snapshot.attributes(tree["parts"][name], learner.shards))


class Savepoint:
    """A copy of a trainer's state, in this rank's memory."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, learner = trainer, trainer.learner
        shared = {id(value): value for value in (learner, learner.shards)}
        states = {name: part.state() for name, part in trainer.parts.items()}
        self._learner, self._parts = deepcopy((learner.state(), states), shared)

    def roll_back(self) -> None:
        """Put the copy back. It works once only, since the trainer takes the copy over."""
        trainer = self._trainer
        trainer.learner.load_state(self._learner)
        trainer.parts = trainer.new_parts()  # The old ones may have gained attributes.
        for name, part in trainer.parts.items():
            part.load_state(self._parts[name])


def encode_parts(trainer: Trainer, encoder: Encoder) -> dict[str, Any]:
    """Return the state of each part of the strategy, or raise `UnsavableError`."""
    return {name: encoder.attributes(part.state(), name) for name, part in trainer.parts.items()}
