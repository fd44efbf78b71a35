"""A strategy that a test can stop in one episode, or give a state that cannot be saved."""

from pathlib import Path

import strategies
from strategies import Strategy


class Stumbling(Strategy):
    """It fails in episode 4 while the file `obstacle` exists, and logs its updates beside that."""

    class Options(strategies.Options):
        obstacle: str
        unsavable: bool = False

    def rule(self, step, gradient):
        return -gradient if self.options.unsavable else gradient  # So that such a trial loses.

    def after_update(self, episode):
        obstacle = Path(self.options.obstacle)
        if episode.number == 4 and obstacle.exists():
            raise RuntimeError("stumbled")
        if self.options.unsavable:
            self.kept = object()
        with obstacle.with_name("updates").open("a") as log:
            print(episode.number, *(row.answers for row in episode.errors), file=log)
