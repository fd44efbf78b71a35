"""Estimating a run's memory before it starts, and saying which keys would lower that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cluster.errors import MemoryFullError, ProcessDiedError, TrainingError
from sim.config.schema import Config
from strategies import Strategy

if TYPE_CHECKING:  # It imports transformers.
    from sim.models.sizes import ModelSizes

GIB = 2**30
LIBRARIES = 0.6 * GIB
"""What a process takes before it has a model."""
FRAGMENTATION = 1.25
"""What memory that is taken and freed again and again comes to, over its size. It was fitted on a CPU."""
GRADIENTS = 4
"""The gradients that a step holds at once."""
GATHERED = GIB
"""What ZeRO stage 3 takes for whole layers: those in use, and those that it keeps for their next use."""


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a run takes at its peak, if its passes are full."""

    rank: float
    server: float
    offloaded: float
    """The part of `rank` that lies in main memory, if the rest is on a GPU."""

    def __str__(self) -> str:
        return f"about {self.rank / GIB:.1f} GiB a rank, and {self.server / GIB:.1f} GiB for the server"

    def on_first_device(self, on_gpu: bool, ranks: int) -> float:
        """Return what the server and the `ranks` that share its GPU or machine take there."""
        return self.server + ranks * (self.rank - self.offloaded if on_gpu else self.rank)


def estimate_memory(sizes: "ModelSizes", config: Config, parts: Iterable[type[Strategy]]) -> MemoryEstimate:
    """Return the estimate for a run of these strategy parts. docs/memory-use.md explains it."""
    cluster = config.cluster
    parts = list(parts)
    asks_base_model = any(part.asks_base_model for part in parts)
    answering = cluster.serve_tokens * (sizes.cache + sizes.block / 2)
    if not any(part.trains_weights for part in parts):
        rank = LIBRARIES + sizes.served + answering if asks_base_model else LIBRARIES
        return MemoryEstimate(rank, server=LIBRARIES + sizes.served + FRAGMENTATION * answering, offloaded=0)

    changing = sizes.served - sizes.frozen
    copies = 2 if asks_base_model else 1  # That of the next version, and that of f_0.
    server = LIBRARIES + sizes.served + FRAGMENTATION * (copies * changing + answering)

    stage = cluster.zero_stage
    shard = sizes.trainable / cluster.workers
    moments = 2 if config.update.optimizer == "adamw" else 0
    of_parts = sum(part.vectors for part in parts)
    vectors = GRADIENTS + moments + of_parts
    if config.gate.limits:  # The copy that undoes a refused update.
        vectors += 1 + moments + of_parts // 2
    if stage == 3 or sizes.is_bf16:
        vectors += 1  # Otherwise the model's weights are the master copy.
    trained = sizes.trainable / 2 if sizes.is_bf16 else sizes.trainable
    if stage == 3:
        weights = (sizes.frozen + trained) / cluster.workers + min(sizes.frozen + trained, GATHERED)
    else:
        weights = sizes.frozen + trained * (2 if stage == 1 else 1)
    working = _pass_bytes(sizes, config) * (3 if any(part.second_order for part in parts) else 1)
    if asks_base_model:
        weights += sizes.served if stage == 3 else changing
        working = max(working, answering)
    rank = LIBRARIES + weights + FRAGMENTATION * (vectors * shard + working)
    return MemoryEstimate(rank, server, offloaded=moments * shard if cluster.offload_optimizer else 0)


def _pass_bytes(sizes: "ModelSizes", config: Config) -> float:
    """Return what a full forward pass keeps for its backward pass."""
    cluster = config.cluster
    answers = config.model.max_answer_tokens / (
        config.model.max_input_tokens + config.model.max_answer_tokens
    )
    logits = 4 * answers * sizes.logits
    if cluster.activation_checkpointing:
        return cluster.pass_tokens * (sizes.trained_blocks * sizes.hidden + sizes.block + logits)
    return cluster.pass_tokens * (sizes.trained_blocks * sizes.block + logits)


def remedies(config: Config) -> str:
    """Return a sentence that names the keys which would save this run memory."""
    cluster = config.cluster
    model = config.model
    unused = {
        "cluster.activation_checkpointing=true": not cluster.activation_checkpointing,
        "model.precision=bf16": model.precision == "fp32",
        "model.lora.rank=8": not model.lora.rank,
        "cluster.offload_optimizer=true on GPUs": not (cluster.offload_optimizer or cluster.device == "cpu"),
        "cluster.zero_stage=3": cluster.zero_stage < 3,
    }
    keys = "".join(f"{setting}, " for setting, helps in unused.items() if helps)
    conjunction = "or " if keys else ""
    return (
        f"To save memory, lower cluster.pass_tokens={cluster.pass_tokens} and "
        f"cluster.serve_tokens={cluster.serve_tokens}, or set {keys}{conjunction}more cluster.workers"
    )


def explain(error: TrainingError, config: Config) -> str:
    """Return an error's message, with the keys to change if memory may be its cause."""
    if isinstance(error, MemoryFullError | ProcessDiedError):
        return f"{error}. {remedies(config)}"
    return str(error)
