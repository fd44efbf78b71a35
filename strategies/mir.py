"""L = L_cl + L_ft, with L_ft on the candidates x from memory with the largest ℓ(x; θ′) − ℓ(x; θ).

θ′ is θ after a trial epoch on the episode's errors, which is then undone. This is MIR, from "Online Continual
Learning with Maximally Interfered Retrieval".
"""

from collections.abc import Sequence

from pydantic import Field

from strategies import Batch, Episode, Example, MemoryOptions, MemoryStrategy


class MIR(MemoryStrategy):
    """Maximally interfered retrieval: replay the examples that learning the errors would hurt most."""

    name = "mir"
    title = "maximally interfered retrieval"
    vectors = 2

    class Options(MemoryOptions):
        every: int = Field(1, ge=1)
        """Replay in only one of this many updates."""
        candidates: int = Field(256, ge=1)
        """Examples drawn from the memory and scored, of which `replay_size` are replayed."""

    options: Options

    def before_update(self, episode: Episode) -> None:
        due = (self.updates + 1) % self.options.every == 0
        self.drawn = self.most_interfered(episode.errors) if due and episode.errors else []

    def most_interfered(self, errors: Sequence[Example]) -> list[Example]:
        """Return the `replay_size` candidates whose loss rises most in a trial epoch on `errors`."""
        learner = self.learner
        candidates = self.memory.draw(self.options.candidates, self.rng)
        before = learner.losses(candidates)
        with learner.trial():
            for batch in learner.batches(errors):
                learner.step(learner.gradient(batch))
            after = learner.losses(candidates)
        by_rise = sorted(range(len(candidates)), key=lambda i: before[i] - after[i])
        # Kept in the order of the draw, so that near-ties in the scores cannot rearrange the batches.
        return [candidates[i] for i in sorted(by_rise[: self.options.replay_size])]

    def replay(self, batch: Batch) -> Sequence[Example]:
        return batch.share(self.drawn)
