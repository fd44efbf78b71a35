"""L = L_cl + (c/2)·ΣF·(θ − θ_0)², where F is the diagonal Fisher of f_0 on upstream data.

This is EWC, from "Overcoming catastrophic forgetting in neural networks", as applied in "Elastic Weight
Consolidation for Reduction of Catastrophic Forgetting in GPT-2". With `online`, each update with errors ends
with F ← decay·F + F(errors), and moves the anchor to θ_t.
"""

from pydantic import Field

import strategies
from strategies import Episode, Step, Strategy, Vector


class EWC(Strategy):
    """Elastic weight consolidation: hold each weight in place by how much the old skills depend on it."""

    name = "ewc"
    title = "elastic weight consolidation"
    vectors = 3
    reads_gradients = False

    class Options(strategies.Options):
        coefficient: float = Field(1000.0, ge=0)
        """The penalty's weight. Fisher values are tiny, so search it over decades."""
        fisher_size: int = Field(128, ge=1)
        """The most examples in an estimate of the Fisher, which is each weight's importance."""
        fisher_file: str | None = Field(None, min_length=1)
        """Take the deployed model's Fisher from what `evolvesim fisher` wrote: its file or its folder."""
        online: bool = False
        """After each episode, add the Fisher of its errors, and hold the weights near their new values."""
        decay: float = Field(0.95, ge=0, le=1)
        """With `online`, the share of the Fisher that each episode keeps."""

    options: Options

    @classmethod
    def unused_options(cls, options: Options) -> dict[str, str]:
        unused = {"decay": "ewc ignores it unless params.ewc.online=true"}
        if options.fisher_file:
            unused["fisher_size"] = "ewc ignores it once params.ewc.fisher_file is set"
        return {} if options.online else unused

    def start(self) -> None:
        self.anchor = self.learner.weights()
        if self.options.fisher_file:
            self.fisher = self.learner.saved_fisher(self.options.fisher_file)
        else:
            self.fisher = self.learner.fisher(self.upstream[: self.options.fisher_size])

    def penalty(self, step: Step) -> Vector:
        gradient = self.learner.weights()
        gradient -= self.anchor
        gradient *= self.fisher
        gradient *= self.options.coefficient
        return gradient

    def after_update(self, episode: Episode) -> None:
        if self.options.online and episode.errors:
            size = min(self.options.fisher_size, len(episode.errors))
            self.fisher *= self.options.decay
            self.fisher += self.learner.fisher(self.rng.sample(episode.errors, size))
            self.anchor = self.learner.weights()
