"""What a deployment reports of each update, and what is saved of it between two episodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cluster.rank import Update
from sim.results.storage.activity import Worth
from sim.runtime.deployment.corrections import Correction
from sim.runtime.deployment.gate import GateResult
from sim.runtime.deployment.schedule import Backlog
from sim.runtime.deployment.trial import Trial


@dataclass(frozen=True)
class Release:
    """How an update ended."""

    episode: int
    """The episode after which it was decided on."""
    ended: int
    errors: int
    update: Update
    version: int
    """The version that serves from now on."""
    gate: GateResult | None
    """None if there is no gate, or if the update gave it nothing to judge."""
    refusal: str
    """Why it was undone, if it was."""
    retried: int = 0
    """How many of the updates just before it had left it some of their feedback."""
    left_out: int = 0
    """How many of its `errors` it did not learn from, so as to pass. If it was refused, all of them."""
    set_aside: int = 0
    """How many of those no later update gets."""
    kl: float | None = None
    """Its version's KL from the first, in nats a token, if it has new weights and that is measured."""
    worth: Worth | None = None
    learned: Sequence[int] = ()
    """The ids of the replies whose right answers it learned."""
    trial: Literal["begun", "ended"] | None = None
    """An update whose version has a trial is reported twice. The first time, `version` is that on trial."""

    def row(self) -> dict[str, Any]:
        """Return its row in `updates.jsonl`."""
        gate = vars(self.gate) if self.gate else {}
        return {
            "episode": self.episode,
            "ended": self.ended,
            "errors": self.errors,
            "version": self.version,
            "refused": bool(self.refusal),
            "steps": self.update.steps,
            "tokens": self.update.tokens,
            "left_out": self.left_out,
            "set_aside": self.set_aside,
            "seconds": self.update.seconds,
            **({} if self.kl is None else {"kl": self.kl}),
            **({"trial": "rejected" if self.refusal else "promoted"} if self.trial else {}),
            **{f"gate_{name}": value for name, value in gate.items()},
            **self.update.diagnostics,
        }


@dataclass(frozen=True)
class DeploymentState:
    """A deployment between two episodes. The ranks hold the weights."""

    episode: int
    served: int
    version: int
    backlog: Backlog
    newest: int = 0
    """The highest number that a version has had. After a restore, the live one's is lower."""
    surplus: int = 0
    branches: dict[int, int] = field(default_factory=dict)
    """The parent of each version that followed a restore. Any other's is the one before it."""
    corrections: list[Correction] = field(default_factory=list)
    trial: Trial | None = None
    """That of the version which the ranks hold, if that is not live yet."""
    is_paused: bool = False


def ancestors(version: int, branches: Mapping[int, int]) -> Iterator[int]:
    """Yield a version, its parent, and so on down to version 0."""
    while version > 0:
        yield version
        version = branches.get(version, version - 1)
    yield 0
