from collections.abc import Sequence

from strategies import Episode, Example, Strategy


class Frozen(Strategy):
    """Never update: the lower bound."""

    name = "frozen"
    alone = True

    def select(self, episode: Episode, rows: Sequence[Example]) -> Sequence[Example]:
        return []
