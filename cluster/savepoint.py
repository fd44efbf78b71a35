"""A trainer's state, kept in one rank's memory so that an update can be undone."""

from copy import deepcopy

from cluster.trainer import Trainer


class Savepoint:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, learner = trainer, trainer.learner
        self._weights, self._steps = learner.engine.weights.clone(), learner.optimizer.steps
        self._moments = deepcopy(learner.optimizer.moments)
        shared = {id(each): each for each in (learner, learner.layout)}
        self._states = deepcopy({name: part.state() for name, part in trainer.parts.items()}, shared)

    def roll_back(self) -> None:
        """Once only, since the trainer takes over the copies."""
        trainer, learner = self._trainer, self._trainer.learner
        learner.engine.weights.copy_(self._weights)
        learner.engine.publish()
        learner.optimizer.steps, learner.optimizer.moments = self._steps, self._moments
        trainer.parts = trainer.new_parts()  # The old ones may have gained attributes.
        for name, part in trainer.parts.items():
            part.load_state(self._states[name])
