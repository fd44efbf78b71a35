"""f_t = f_0.

This is the lower bound of "Continual Model Evolvement with Inner-Product Restriction".
"""

from strategies import Strategy


class Frozen(Strategy):
    """No update: the model stays as it was deployed, which is the lower bound."""

    name = "frozen"
    title = "no update"
    alone = True
    learns = False
    trains_weights = False
