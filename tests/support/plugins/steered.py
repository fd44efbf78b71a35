"""A strategy that feedback steers, by naming a label."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import strategies
from strategies import Strategy


class Steered(Strategy):
    """It raises, diverges, waits while `file` exists, or dies if it can delete `file`."""

    class Options(strategies.Options):
        file: str = ""

    def before_update(self, episode):
        self.labels = {label for row in episode.errors for label in row.answers}
        file = Path(self.options.file)
        while "wait" in self.labels and file.exists():
            time.sleep(0.01)
        if "die" in self.labels:
            with suppress(FileNotFoundError):  # Another rank, or an earlier try, has died.
                file.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    def rule(self, step, gradient):
        return gradient * float("nan") if "diverge" in self.labels else gradient

    def after_steps(self):
        if "raise" in self.labels:
            raise ValueError("<b>told to</b>")
