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
        return self.server + ranks * (self.rank - self.offloaded * on_gpu)


def estimate_memory(sizes: "ModelSizes", config: Config, parts: Iterable[type[Strategy]]) -> MemoryEstimate:
    """Return the estimate for a run of these strategy parts. docs/memory-use.md explains it."""
    cluster, model, parts = config.cluster, config.model, list(parts)
    trains, asks = (
        any(getattr(part, key) for part in parts) for key in ("trains_weights", "asks_base_model")
    )
    changing = (sizes.served - sizes.frozen) * trains
    answering = cluster.serve_tokens * (sizes.cache + sizes.block / 2)
    server = LIBRARIES + sizes.served + FRAGMENTATION * (changing * (1 + asks) + answering)
    if not trains:
        return MemoryEstimate(LIBRARIES + asks * (sizes.served + answering), server, 0)

    stage, shard = cluster.zero_stage, sizes.trainable / cluster.workers
    moments = 2 * (config.update.optimizer == "adamw")
    own = sum(part.vectors for part in parts)
    gradients, master = 4, stage == 3  # At the other stages, the model's weights are the master copy.
    copied_by_gate = (1 + moments + own // 2) * bool(config.gate.limits)
    vectors = gradients + master + moments + own + copied_by_gate
    if stage == 3:
        weights = sizes.frozen / cluster.workers + shard + min(sizes.frozen + sizes.trainable, GATHERED)
    else:
        weights = sizes.frozen + sizes.trainable * (2 if stage == 1 else 1)
    if cluster.activation_checkpointing:
        kept, casts = sizes.trained_blocks * sizes.hidden + sizes.block, 0.0
    else:
        kept, casts = sizes.trained_blocks * sizes.block, sizes.trainable / 2 * (sizes.is_bf16 and stage < 3)
    answers = model.max_answer_tokens / (model.max_input_tokens + model.max_answer_tokens)
    passes = cluster.pass_tokens * (kept + 4 * answers * sizes.logits) + casts
    passes *= 3 if any(part.second_order for part in parts) else 1
    base_model = asks * (sizes.served if stage == 3 else changing)
    rank = (
        LIBRARIES + weights + base_model + FRAGMENTATION * (vectors * shard + max(passes, asks * answering))
    )
    return MemoryEstimate(rank, server, moments * shard * cluster.offload_optimizer)


def remedies(config: Config) -> str:
    """Return a sentence that names the keys which would save this run memory."""
    cluster, model = config.cluster, config.model
    unused = {
        "cluster.activation_checkpointing=true": not cluster.activation_checkpointing,
        "model.precision=bf16": model.precision == "fp32",
        "model.lora.rank=8": not model.lora.rank,
        "cluster.offload_optimizer=true on GPUs": not (cluster.offload_optimizer or cluster.device == "cpu"),
        "cluster.zero_stage=3": cluster.zero_stage < 3,
    }
    keys = "".join(f"{setting}, " for setting, helps in unused.items() if helps)
    return (
        f"To save memory, lower cluster.pass_tokens={cluster.pass_tokens} and "
        f"cluster.serve_tokens={cluster.serve_tokens}, or set {keys}{'or ' * bool(keys)}more cluster.workers"
    )


def explain(error: TrainingError, config: Config) -> str:
    """Return an error's message, with the keys to change if memory may be its cause."""
    return (
        f"{error}. {remedies(config)}"
        if isinstance(error, MemoryFullError | ProcessDiedError)
        else str(error)
    )
