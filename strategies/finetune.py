"""L = L_cl, the loss on the episode's errors.

This is the fine-tuning baseline of "Continual Model Evolvement with Inner-Product Restriction".
"""

from strategies import Strategy


class Finetune(Strategy):
    """Plain fine-tuning: train on each episode's errors, and on nothing else."""

    name = "finetune"
    title = "plain fine-tuning"
