"""L = L_cl, the loss on the episode's errors.

This is the fine-tuning baseline of "Continual Model Evolvement with Inner-Product Restriction".
"""

from strategies import Strategy


class Finetune(Strategy):
    """Minimise the loss on each episode's errors, and nothing else."""

    name = "finetune"
