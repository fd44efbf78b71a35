"""L = L_cl + L_ft, where L_cl is the loss on the episode's errors and L_ft that on a draw from memory.

This is experience replay, from "On Tiny Episodic Memories in Continual Learning".
"""

from collections.abc import Sequence
from math import ceil

from pydantic import Field

from strategies import Batch, Episode, Example, MemoryOptions, MemoryStrategy


class ER(MemoryStrategy):
    """Experience replay: train on the errors together with random old examples and past errors."""

    name = "er"
    title = "experience replay"
    vectors = 1

    class Options(MemoryOptions):
        every: int = Field(1, ge=1)
        """Replay in only one of this many updates."""
        fresh: bool = False
        """Draw anew for each step, and not once an episode."""

    options: Options

    def before_update(self, episode: Episode) -> None:
        due = (self.updates + 1) % self.options.every == 0
        self.drawn = self.memory.draw(self.options.replay_size, self.rng) if due else []

    def replay(self, batch: Batch) -> Sequence[Example]:
        if self.options.fresh and self.drawn:
            return self.memory.draw(ceil(self.options.replay_size / batch.count), self.rng)
        return batch.share(self.drawn)
