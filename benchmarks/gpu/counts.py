"""What a step adds to its forward and backward pass, counted by a dispatch mode. It needs no GPU or clock.

python -m benchmarks.gpu.counts
"""

from dataclasses import astuple, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tabulate import tabulate
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.gpu import speed
from benchmarks.gpu.large_model import random_rows, write_llama
from cluster.local import local_rank
from cluster.process import patching
from cluster.training import layout
from cluster.training.step import take_step
from cluster.training.trainer import Trainer
from strategies import Batch

SYNCING = ("_local_scalar_dense", "nonzero", "equal", "masked_select")
OVERWRITING = ("copy_", "_foreach_copy_", "zero_", "fill_")
FREE = ("empty", "empty_like", "new_empty", "_unsafe_view")


@dataclass
class Counts:
    operators: int = 0
    """Those that are not views, and so would launch kernels."""
    syncs: int = 0
    """Reads of a tensor by the host, for which a GPU's queue must run empty."""
    passes: float = 0
    """The bytes read and written, in times those of the weights in fp32."""


class Counting(TorchDispatchMode):
    def __init__(self, weights):
        super().__init__()
        self.counts, self._bytes = Counts(), 4 * weights

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        name, named = operator.overloadpacket.__name__, named or {}
        result = operator(*arguments, **named)
        if operator.is_view or name in FREE or operator.namespace == "profiler":
            return result
        given = dict(zip((argument.name for argument in operator._schema.arguments), arguments, strict=False))
        changed = [argument.name for argument in operator._schema.arguments if argument.is_write]
        written = [(given | named).get(key) for key in changed] if changed else result
        if name == "_fused_adamw_":  # It writes the gradients only if it is given a scale.
            written = [given[key] for key in changed if key != "grads"]
        read = arguments[1:] if name in OVERWRITING else arguments
        moved = sum(leaf.nbytes for leaf in tree_leaves((read, written)) if isinstance(leaf, Tensor))
        self.counts.operators += 1
        self.counts.syncs += name in SYNCING
        self.counts.passes += moved / self._bytes
        return result


def added_by(step, bare_passes, model):
    """Return what a warm `step` does beyond `bare_passes`. Syncs are counted in all of the step."""
    weights = sum(parameter.numel() for parameter in model.parameters())
    step()
    with Counting(weights) as whole:
        step()
    with Counting(weights) as bare:
        bare_passes()
    return Counts(
        operators=whole.counts.operators - bare.counts.operators,
        syncs=whole.counts.syncs,
        passes=whole.counts.passes - bare.counts.passes,
    )


def of_plain_loop(folder, rows, precision):
    model = speed.load(folder)
    optimizer = torch.optim.AdamW(model.parameters(), speed.LR, fused=True)

    def bare_passes():
        with torch.autocast("cpu", torch.bfloat16, precision == "bf16"):
            loss = speed.loss_of(model, rows, "cpu")
        torch.autograd.grad(loss, list(model.parameters()))

    return added_by(lambda: speed.plain_step(model, optimizer, rows, precision), bare_passes, model)


def of_evolvesim(folder, rows, precision, **settings):
    """The process must be a rank already."""
    trainer = Trainer(speed.finetuning(folder, rows, precision, **settings))
    learner = trainer.learner

    def step():
        take_step(learner, trainer.parts, Batch(rows, 0, 0, 1), is_measured=False)

    def bare_passes():
        (forward,) = learner._passes([learner.likelihood(rows)], learner.pass_tokens)
        torch.autograd.grad(forward(), list(learner.engine.parameters.values()))

    try:
        with patching.attribute(layout, "SUM_ELEMENTS", {"cpu": layout.SUM_ELEMENTS["cuda"]}):
            return added_by(step, bare_passes, learner.model)
    finally:
        learner.close()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, local_rank(1, on_gpu=False):
        given = write_llama("tiny", Path(scratch)), random_rows(1), "bf16"
        table = {
            "A plain loop": of_plain_loop(*given),
            "Stage 2": of_evolvesim(*given),
            "Stage 1": of_evolvesim(*given, zero_stage=1),
        }
    rows = [(name, *astuple(counts)) for name, counts in table.items()]
    print(tabulate(rows, ["", "Operators", "Syncs", "Passes"], "github", floatfmt=".1f"))
