from strategies import Strategy


class Finetune(Strategy):
    """Minimise the loss on each episode's errors, and nothing else."""

    name = "finetune"
