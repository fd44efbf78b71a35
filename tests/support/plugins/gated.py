"""A strategy through which a test steers a sweep's trials."""

import time
from pathlib import Path

import strategies
from strategies import Strategy


class Gated(Strategy):
    """From episode 3 on, it waits while the file `gate` exists. It logs each of its updates beside that."""

    class Options(strategies.Options):
        gate: str
        waits: bool = False

    def after_update(self, episode):
        gate = Path(self.options.gate)
        while self.options.waits and episode.number >= 3 and gate.exists():
            time.sleep(0.1)
        with gate.with_name("updates").open("a") as log:
            print(self.learner.lr, self.options.waits, episode.number, file=log)
