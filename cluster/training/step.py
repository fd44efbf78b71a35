"""One optimiser step: the parts' losses, then their penalties, then their rules."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from cluster.errors import TrainingError
from cluster.training.inference import InferenceLearner
from strategies import Batch, Example, Loss, Step, Strategy, Vector
from strategies.base import overrides


def take_step(
    learner: InferenceLearner, parts: Mapping[str, Strategy], batch: Batch, is_measured: bool
) -> None:
    """Train on one batch. All losses share a backward pass, unless their gradients are wanted apart.

    Args:
        learner: The model under training.
        parts: The strategy's parts by name, in the order in which they act.
        batch: The step's rows.
        is_measured: Whether the diagnostics want each loss's gradient.
    """
    replay: list[Example] = []
    for name, part in parts.items():
        rows = part.replay(batch)
        expect(rows, Sequence, name, "replay", "a list of examples")
        replay += rows
    batch_losses: Sequence[Loss] = [learner.likelihood(batch.rows)]
    for losses in _losses_by_part(parts, "batch_losses", batch).values():  # At most one part has the hook.
        batch_losses = losses
    added = _losses_by_part(parts, "added_losses", batch)

    if any(map(_reads_gradients, parts.values())) or is_measured:
        step = Step(
            batch,
            replay,
            error_gradient=learner.gradient_of(*batch_losses),
            replay_gradient=learner.gradient(replay) if replay else None,
        )
        gradient = _recorded_sum(learner, step, added)
    else:
        step = _StepWithoutGradients(batch, replay)
        gradient = learner.gradient_of(*batch_losses, learner.likelihood(replay), *chain(*added.values()))

    for name, part in parts.items():
        if overrides(type(part), "penalty"):
            penalty = part.penalty(step)
            expect(penalty, Vector | None, name, "penalty", "the penalty's gradient as a Vector, or None")
            learner.diagnostics.record_penalty(name, penalty)
            if penalty is not None:
                gradient += penalty
            del penalty  # As large as the model: free it before the next part runs.
    for name, part in parts.items():
        gradient = part.rule(step, gradient)
        expect(gradient, Vector, name, "rule", "a Vector")
    learner.diagnostics.steps += 1
    # A rule may have returned a vector that its part keeps.
    learner.step(
        gradient, step.frozen, consumes=not any(overrides(type(part), "rule") for part in parts.values())
    )


def expect(result: object, kind: Any, part: str, hook: str, wanted: str) -> None:
    """Raise unless a hook's result is of this kind, which `wanted` puts into words."""
    if not isinstance(result, kind):
        raise TrainingError(f"`{hook}` of '{part}' returned {type(result).__name__}; it must return {wanted}")


def _reads_gradients(part: Strategy) -> bool:
    return part.reads_gradients and (overrides(type(part), "penalty") or overrides(type(part), "rule"))


def _losses_by_part(parts: Mapping[str, Strategy], hook: str, batch: Batch) -> dict[str, Sequence[Loss]]:
    """Call `hook` of each part that has it."""
    found = {}
    for name, part in parts.items():
        if overrides(type(part), hook):
            found[name] = getattr(part, hook)(batch)
            expect(found[name], Sequence, name, hook, "a list of strategies.Loss")
            for loss in found[name]:
                expect(loss, Loss, name, hook, "a list of strategies.Loss")
    return found


def _recorded_sum(learner: InferenceLearner, step: Step, added: Mapping[str, Sequence[Loss]]) -> Vector:
    """Return the sum of the step's gradients and those of the added losses, and record each one's norm."""
    learner.diagnostics.record_losses(step)
    errors, replay = step.error_gradient, step.replay_gradient
    total = errors.copy() if replay is None else errors + replay
    for name, losses in added.items():
        gradient = learner.gradient_of(*losses)
        learner.diagnostics.record_penalty(name, gradient)
        total += gradient
    return total


class _StepWithoutGradients(Step):
    """A step whose losses shared a backward pass, so that it has no gradient of any one of them."""

    def __init__(self, batch: Batch, replay: Sequence[Example]) -> None:
        self.batch = batch
        self.replay = replay

    def __getattr__(self, name: str) -> Any:
        if name in ("error_gradient", "replay_gradient"):
            raise TrainingError(f"`step.{name}` is only for a strategy with reads_gradients = True")
        return object.__getattribute__(self, name)
