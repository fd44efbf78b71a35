"""A DeepSpeed ZeRO engine, seen as flat shards of weights and gradients. All use of DeepSpeed is here."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from logging import getLogger
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from cluster.errors import DivergedError
from cluster.process import patching
from cluster.process.importing import import_at_once
from cluster.training.layout import Layout

# It says so of any client optimiser, and this one only keeps the gradient.
getLogger("DeepSpeed").addFilter(lambda record: "untested optimizer" not in record.getMessage())

GATHERED_ELEMENTS = 2**27
"""How many weights stage 3 keeps whole for their next use. By default, that is all of a 1B model."""
TORCHS_LINEAR = nn.functional.linear
BUCKET_ELEMENTS = 2**24  # DeepSpeed's default bucket takes 2 GB, whatever the model's size.


def rank_variables(rank: int, world_size: int) -> dict[str, str]:
    """Return the environment variables that DeepSpeed reads, as it starts and while it trains."""
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_RANK": "0"}  # A rank sees only its GPU.


def import_deepspeed(on_gpu: bool) -> Any:
    """Import DeepSpeed, which fixes its accelerator as it is imported."""
    with patching.environment({"DS_ACCELERATOR": "cuda" if on_gpu else "cpu"}):
        deepspeed = import_at_once("deepspeed")
    # Otherwise it compiles a shared-memory op, which needs a compiler and takes minutes.
    deepspeed.ops.__compatible_ops__ = {}
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated")  # Stage 3 calls those.
    return deepspeed


class _GradientTap(torch.optim.Optimizer):
    """The client optimiser: ZeRO hands it this rank's shard of the averaged gradient, and it keeps that."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self.caught: list[Tensor] = []

    def step(self, closure: Any = None) -> Any:
        self.caught += [shard.grad for shard in self.param_groups[0]["params"]]


class Engine:
    """A model under DeepSpeed ZeRO, with this rank's flat shard of its trainable weights."""

    def __init__(
        self, model: nn.Module, dtypes: Mapping[str, torch.dtype], zero_stage: int, on_gpu: bool
    ) -> None:
        """Wrap `model` in an engine. Torch's process group must be there already.

        Trainable weights become fp32, and frozen ones take their entry of `dtypes`.
        """
        deepspeed = import_deepspeed(on_gpu)

        self.parameters = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        initial = {name: tensor.detach() for name, tensor in self.parameters.items()}
        self._tap = _GradientTap(list(self.parameters.values()))
        deepspeed.init_distributed(dist_backend="nccl" if on_gpu else "gloo", auto_mpi_discovery=False)
        _place(deepspeed, model, dtypes, zero_stage)
        self._engine, *_ = deepspeed.initialize(model=model, optimizer=self._tap, config=_config(zero_stage))
        self.model: nn.Module = self._engine.module
        self.rank: int = dist.get_rank()
        self.world_size: int = self._engine.dp_world_size
        self.zero_stage = int(self._engine.zero_optimization_stage())
        shapes = {name: tensor.shape for name, tensor in initial.items()}
        self.layout = Layout(shapes, self.zero_stage, self.rank, self.world_size, self._engine.device)

        zero = self._engine.optimizer
        (master,) = (
            zero.fp32_partitioned_groups_flat if zero_stage == 3 else zero.single_partition_of_fp32_groups
        )
        if zero_stage < 3:  # The model is in fp32 too, and ZeRO would copy one to the other at each step.
            master.data = zero.parallel_partitioned_bit16_groups[0][self.rank]
        self.weights: Tensor = master.detach()
        """ZeRO's own fp32 shard. After a change, call `publish`."""
        if len(self.weights) != self.layout.size or not all(
            torch.equal(self.weights[part.in_shard].cpu(), part.of(initial).float())
            for part in self.layout.segments
        ):
            raise RuntimeError(
                f"The shards of DeepSpeed {deepspeed.__version__} do not hold the weights where expected."
            )

    def gradient(self, passes: Sequence[Callable[[], Tensor]]) -> Tensor:
        """Return this rank's shard of the gradient of the sum of all ranks' losses.

        Every rank must run the same number of passes.
        """
        total = torch.zeros((), device=self.layout.device)
        # Stage 2 reduces after each pass to keep only a shard. On one rank that saves nothing.
        in_one_go = (self.zero_stage, self.world_size) == (2, 1)
        with self._engine.coalesce_grad_reduction() if in_one_go else nullcontext():
            for number, forward in enumerate(passes, 1):
                self._engine.set_gradient_accumulation_boundary(number == len(passes))
                loss = forward()
                self._engine.backward(loss * self.world_size)  # ZeRO averages over the ranks.
                total += loss.detach()
        self._engine.step()
        dist.all_reduce(total)
        caught, self._tap.caught = self._tap.caught, []
        if not total.isfinite():
            raise DivergedError(f"the loss is {total.item()}")
        if not caught:  # DeepSpeed skips such a step without a word.
            raise DivergedError("the gradient is not finite")
        return caught[0]

    def squared_gradients(self, passes: Sequence[Callable[[], Tensor]]) -> Tensor:
        """Do as `gradient`, but square each pass's gradient on its own rank, before ZeRO adds them up."""

        def square(gradient: Tensor) -> Tensor:
            return gradient.square().div_(self.world_size)  # The loss's factor is in it twice.

        with ExitStack() as hooks:
            for parameter in self.parameters.values():
                hooks.enter_context(parameter.register_hook(square))
            return self.gradient(passes)

    def publish(self) -> None:
        """Make the model on every rank compute with `weights`."""
        if self.zero_stage < 3:
            self._engine.optimizer.update_lp_params()
        else:
            self._engine.optimizer.empty_partition_cache()
            self._engine.optimizer._reassign_or_swap_out_partitioned_parameters(0)

    def close(self) -> None:
        self._engine.destroy()
        nn.functional.linear = TORCHS_LINEAR  # Stage 3 put its own there, for the whole process.


def _place(deepspeed: Any, model: nn.Module, dtypes: Mapping[str, torch.dtype], zero_stage: int) -> None:
    """Move the weights to this rank's device one by one. Stage 3 shards each before the next is read."""
    device = deepspeed.get_accelerator().current_device_name()
    first: Any = None
    for name, weights in model.named_parameters():
        dtype = torch.float32 if weights.requires_grad else dtypes[name]
        # A write to a mapped file's pages would keep a copy of them for good.
        is_written = zero_stage == 3 or (weights.requires_grad and dist.get_world_size() > 1)
        weights.data = weights.data.to(device, dtype, copy=is_written)
        if first is not None:
            first.convert_to_zero_parameters([weights])
        elif zero_stage == 3:
            first = weights
            deepspeed.zero.Init(nn.ParameterList([first]), config_dict_or_path=_config(zero_stage))
    model.to(device)


def _config(zero_stage: int) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # Required, but unused: the learner forms the batches.
        "gradient_clipping": 0.0,  # The learner clips, after penalties and rules.
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": zero_stage,
            "compute_grad_norm": zero_stage == 3,  # Nothing reads it, but stage 3 insists.
            "reduce_bucket_size": BUCKET_ELEMENTS,
            "sub_group_size": 2**62,  # One flat shard.
            "stage3_max_live_parameters": GATHERED_ELEMENTS,
            "stage3_max_reuse_distance": GATHERED_ELEMENTS,
            "stage3_param_persistence_threshold": 0,  # A tensor that stayed whole would miss `publish`.
        },
    }
