"""The strategy base class, and what the training loop hands to its hooks."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar

from strategies.calibration import Origin
from strategies.example import Example
from strategies.feedback import Feedback
from strategies.learner import Learner
from strategies.loss import Loss
from strategies.plugin import Plugin
from strategies.responder import Responder
from strategies.vector import Vector


@dataclass(frozen=True)
class Episode:
    """The feedback that one update learns from."""

    number: int
    """The episode after which the update was decided on, counted from 1."""
    errors: Sequence[Example]
    successes: Sequence[Example]
    """The queries that were answered rightly."""
    untrainable: Sequence[Example] = ()
    """The errors whose right answer the model cannot write. A responder can still give it."""
    feedback: Sequence[Feedback] = ()
    """All of the feedback as text, oldest first. It includes thumbs-down, which give no example."""


@dataclass(frozen=True)
class Batch:
    """The examples of one optimiser step: number `index`, from 0, of the `count` in its epoch."""

    rows: Sequence[Example]
    epoch: int
    index: int
    count: int

    def share(self, rows: Sequence[Example]) -> list[Example]:
        """Return this step's part of some rows, so that an epoch covers them once and no step goes without.

        Args:
            rows: The rows to share out. Give the same ones at each step of an epoch.
        """
        return list(rows[self.index % len(rows) :: self.count]) if rows else []


@dataclass
class Step:
    """One optimiser step, once the gradients of its losses are known.

    Do not change the gradients in place. They are there only if a part has `reads_gradients`.
    """

    batch: Batch
    replay: Sequence[Example]
    error_gradient: Vector
    """The gradient ∇L_cl, on `batch.rows`."""
    replay_gradient: Vector | None
    """The gradient ∇L_ft, on `replay`; None if nothing is replayed."""
    frozen: Vector | None = None

    def freeze(self, mask: Vector) -> None:
        """Leave some weights, and their momentum, bit for bit as they are in this step.

        Args:
            mask: It is not 0 at those weights.
        """
        self.frozen = mask if self.frozen is None else abs(self.frozen) + abs(mask)


class Strategy(Plugin):
    """One part of a way to learn from feedback. Override the hooks that you need; they run in this order.

    Args:
        options: An instance of the class's `Options`, from the config's `params.NAME`.
        learner: The model under training.
        upstream: Examples of the old skills, for replay.
        calibration: Held-out examples, for setting thresholds.

    Example:
        >>> class Rehearse(Strategy):
        ...     def added_losses(self, batch):
        ...         return [self.learner.likelihood(self.rng.sample(self.upstream, 4), weight=0.5)]
        >>> Rehearse.name
        'rehearse'
    """

    title: ClassVar[str] = ""
    """What its name stands for, as it reads in the middle of a sentence. Reports show it."""
    learns: ClassVar[bool] = True
    """Whether it ever changes the model. In a decision, one that does not stands for not updating."""
    trains_weights: ClassVar[bool] = True
    """Whether it trains weights. If no part does, no step is taken, and no DeepSpeed engine is started."""
    needs_replay: ClassVar[bool] = False
    """Whether it makes sense only beside a part that replays."""
    needs_calibration: ClassVar[bool] = False
    """Whether it needs calibration questions, and so cannot run on data that leaves none."""
    second_order: ClassVar[bool] = False
    """Whether it calls `learner.hessian_product`, which ZeRO stage 3 cannot do."""
    alone: ClassVar[bool] = False
    """Whether it refuses to combine with any other part."""
    updates_once: ClassVar[bool] = False
    """Whether it gets all of the stream's feedback at once, after the last episode."""
    starts_over: ClassVar[bool] = False
    """Whether each version is fitted anew on all feedback so far, so that forgetting does not build up.
    That wins it a tie in a decision. A simulation's last episode then always ends with an update."""
    needs_labels: ClassVar[bool] = False
    """Whether it works only for a classifier."""
    needs_prompts: ClassVar[bool] = False
    """Whether it works only for a model that writes text, since its responder adds shots to queries."""
    stores_answers: ClassVar[bool] = True
    """Whether its responder, if it has one, can give an answer that the model cannot write."""
    reads_gradients: bool = True
    """Whether its `penalty` or `rule` reads the step's gradients, which then take a backward pass each."""
    asks_previous_model: ClassVar[bool] = False
    """Whether it asks for `logprobs` of the previous version after a step. That keeps a copy of θ."""
    asks_base_model: ClassVar[bool] = False
    """Whether it asks about f_0, as by `learner.drafts`. Only the estimate of memory reads this."""
    vectors: ClassVar[int] = 0
    """How many vectors it adds to those of a plain step. Only the estimate of memory reads this."""

    def __init__(
        self, options: Any, learner: Learner, upstream: Sequence[Example], calibration: Sequence[Example]
    ) -> None:
        self.options = options
        self.learner = learner
        self.upstream = upstream
        """The upstream examples set aside for replay, in a random order that no `seed` changes."""
        self.calibration = calibration
        """Held-out answerable examples, for setting thresholds. Do not train on them."""
        self.rng = Random()
        """The part's random generator, seeded anew before `start` and each update, alike on every rank."""

    @classmethod
    def needs_ranks(cls, options: Any, has_labels: bool) -> bool:
        """Tell whether it trains weights in this run. By default, that is `trains_weights`.

        Args:
            options: The part's options.
            has_labels: Whether the task's answers are labels.
        """
        return cls.trains_weights

    @classmethod
    def unused_options(cls, options: Any) -> dict[str, str]:
        """Return each option that the others leave without effect, with the reason. No sweep searches it.

        Args:
            options: The part's options.
        """
        return {}

    @classmethod
    def calibration_warnings(cls, options: Any, origins: Sequence[Origin]) -> list[str]:
        """Return what the part cannot promise with these calibration questions. A run says it at its start.

        Args:
            options: The part's options.
            origins: Where each question comes from. It is empty unless a part has `needs_calibration`.
        """
        return []

    def start(self) -> None:
        """Called once before the first update, while the weights are still f_0's."""

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        """Return the rows that the update trains on. With none, no step is taken.

        Args:
            episode: The update's feedback.
            rows: What the parts before this one have selected. It begins as the episode's errors.
        """
        return rows

    def before_update(self, episode: Episode) -> None:
        """Called once before each update, even if no optimiser step follows.

        Args:
            episode: The update's feedback.
        """

    def replay(self, batch: Batch) -> Sequence[Example]:
        """Return the old examples to train on in this step. Their likelihood loss is L_ft.

        Args:
            batch: The step's selected rows, and its place in the update.
        """
        return []

    def batch_losses(self, batch: Batch) -> Sequence[Loss]:
        """Return the terms of L_cl, the loss on the step's rows. One part of a combination may override it.

        Args:
            batch: The step's selected rows, and its place in the update.
        """
        return [self.learner.likelihood(batch.rows)]

    def added_losses(self, batch: Batch) -> Sequence[Loss]:
        """Return further terms of this step's loss, over any rows.

        Args:
            batch: The step's selected rows, and its place in the update.
        """
        return []

    def penalty(self, step: Step) -> Vector | None:
        """Return the gradient of a further term, such as a function of the weights, or None.

        Args:
            step: The step's rows and gradients.
        """
        return None

    def rule(self, step: Step, gradient: Vector) -> Vector:
        """Return the gradient that is clipped and applied.

        Args:
            step: The step's rows and gradients.
            gradient: The gradient of all losses and penalties, after the rules of the parts before this one.
        """
        return gradient

    def after_steps(self) -> None:
        """Called after an update's last step, if it took one. This is the place to change the weights."""

    def after_update(self, episode: Episode) -> None:
        """Called once at the end of each update, even if it took no step.

        Args:
            episode: The update's feedback.
        """

    def policy(self) -> Responder | None:
        """Return the responder that is to stand in front of the weights, in this update's version."""
        return None

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold: by default, every attribute that the hooks have set.

        Values are numbers, text, None, examples, vectors, tensors, reservoirs, replay memories, kernels and
        policies, or lists, tuples, sets and dicts of those.
        """
        given = ("options", "learner", "upstream", "calibration", "rng")
        return {name: value for name, value in vars(self).items() if name not in given}

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the part from a checkpoint. It runs in place of `start`.

        Args:
            state: What `state` returned.
        """
        vars(self).update(state)


def overrides(part: type[Strategy], hook: str) -> bool:
    """Tell whether a strategy has a hook of its own by this name."""
    return getattr(part, hook) is not getattr(Strategy, hook)
