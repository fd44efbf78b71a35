"""The `update` and `cluster` sections of the config."""

from typing import Literal, Self

from pydantic import Field, model_validator

from strategies import Options

MOST_AUTOMATIC_THREADS = 8


class Section(Options):
    """A group of config keys, checked as a strategy's options are."""


class UpdateConfig(Section):
    """The `update` section: the optimiser and the loop that train each new version."""

    lr: float = Field(1e-4, gt=0)
    """The learning rate of an update."""
    head_lr: float | None = Field(None, gt=0)
    """The learning rate of a classifier's last layer, where new labels start from nothing; null for `lr`."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` anneals the learning rate to 0 over the whole run, giving each episode an equal stretch."""
    epochs: int = Field(4, ge=1)
    """Passes over an episode's errors."""
    until_fixed: bool = False
    """After each pass, leave out the errors that are now answered rightly; stop when none is left."""
    batch_size: int = Field(8, ge=1)
    """Errors in a step, over all ranks. Replayed examples come on top."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """AdamW keeps its state from one episode to the next. SGD has no momentum."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled weight decay. Biases and norms have none."""
    clip: float | None = Field(1.0, gt=0)
    """The largest gradient norm; null for no clipping."""
    reduction: Literal["mean", "sum"] = "mean"
    """How a loss gathers a batch's target tokens. Penalty weights do not carry over between the two."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The share of each target token's probability that is spread over the vocabulary."""
    lag: int = Field(0, ge=0)
    """Episodes that the old version goes on serving while an update trains."""


class ClusterConfig(Section):
    """The `cluster` section: where a run computes, and with which resources."""

    local: bool = False
    """Run in this process, on one rank and without Ray, so that a breakpoint works. Results are the same."""
    workers: int = Field(1, ge=1)
    """Trainer ranks. Each needs a CPU core, and on GPUs a GPU."""
    zero_stage: Literal[1, 2, 3] = 2
    """What DeepSpeed's ZeRO shards over the ranks: 1 the optimiser, 2 gradients too, 3 weights too."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` takes GPUs if the cluster has or can add any, and torch can use them."""
    threads: int | None = Field(None, ge=1)
    """CPU cores for each rank; null shares out the free ones, up to 8 each."""
    max_cores: int | None = Field(None, ge=1)
    """The most CPU cores that a command takes, over all its runs and ranks; null takes all that are free."""
    matmul: Literal["auto", "torch", "onednn"] = "auto"
    """The CPU's back end for matrix products. `auto` takes the faster, and a run's config records which."""
    offload_optimizer: bool = False
    """Keep AdamW's moments in main memory, and not on the GPU."""
    activation_checkpointing: bool = False
    """Compute each block's activations again in the backward pass, to save memory."""
    pass_tokens: int = Field(2048, ge=1)
    """Tokens, padding included, in a rank's forward pass. Fewer save memory; the gradient stays the same."""
    serve_tokens: int = Field(16384, ge=1)
    """Padded tokens in a batch that is being answered."""
    wait_seconds: float = Field(60, gt=0)
    """How long to wait for a busy cluster. While an autoscaler starts nodes, that is up to 30 minutes."""

    @model_validator(mode="after")
    def _check_local(self) -> Self:
        if self.local and self.workers > 1:
            raise ValueError(f"cluster.local=true has one rank, and cluster.workers is {self.workers}")
        return self
