"""A stream of your own: `evolvesim run stream.source=examples/my_stream.py:Sudden sudden.episode=5`."""

from pydantic import Field

import sim
import strategies


class Sudden(sim.Stream):
    """Upstream queries stop from one episode to the next, and out-of-distribution ones take their place."""

    class Options(strategies.Options):
        episode: int = Field(3, ge=1)
        """The first episode after the change."""

    def draw(self) -> list[list[sim.Sample]]:
        before, after, stream = self.pool.upstream, sim.interleave(self.pool.ood), self.config.stream
        return [
            self.rng.choices(before if episode < self.options.episode else after, k=stream.size)
            for episode in range(1, stream.episodes + 1)
        ]
