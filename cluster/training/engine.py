"""A DeepSpeed ZeRO engine, seen as flat shards of weights and gradients. All use of DeepSpeed is here."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from logging import getLogger
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors

from cluster.errors import DivergedError
from cluster.process import patching
from cluster.process.importing import import_at_once
from cluster.process.memory import capacity
from cluster.training import collectives
from cluster.training.layout import Layout

# It says so of any client optimiser, and this one never steps.
getLogger("DeepSpeed").addFilter(lambda record: "untested optimizer" not in record.getMessage())

GATHERED_ELEMENTS = 2**27
"""How many weights stage 3 keeps whole for their next use on a CPU. Its default is all of a 1B model."""
GATHERED_SHARE = 1 / 32
"""The share of a GPU's memory that they may take there, where fetching them again leaves the GPU idle."""
WHOLE_ELEMENTS = 10**5
"""Stage 3 keeps a tensor of up to this size whole between steps."""
TORCHS_LINEAR = nn.functional.linear
BUCKET_SHARE = 1 / 8
"""The gradients that are reduced at a time, over the weights that stay whole. DeepSpeed's default is 2 GB."""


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


class Engine:
    """A model under DeepSpeed ZeRO, with this rank's flat fp32 shard of its trainable weights.

    ZeRO shards, reduces and gathers. It never steps, since penalties and rules act on its gradient first.

    Args:
        model: The model. Torch's process group must be there already.
        dtype: That in which the model computes and the ranks communicate.
        zero_stage: ZeRO's stage.
        on_gpu: Whether to train on this rank's GPU.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype, zero_stage: int, on_gpu: bool) -> None:
        deepspeed = import_deepspeed(on_gpu)
        self.parameters = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        initial = {name: tensor.detach() for name, tensor in self.parameters.items()}
        config = _config(sum(map(Tensor.numel, initial.values())), dtype, zero_stage, on_gpu)
        unused = torch.optim.Optimizer(self.parameters.values(), {"lr": 0.0})
        deepspeed.init_distributed(dist_backend="nccl" if on_gpu else "gloo", auto_mpi_discovery=False)
        _place(deepspeed, model, dtype, config)
        if dtype != torch.float32 and not on_gpu:
            _cast_inputs_of_norms(model, dtype)
        # It imports its Muon optimiser, whose `torch.compile` would import all of Inductor, for two seconds.
        with patching.environment({"TORCHDYNAMO_DISABLE": "1"}):
            self._engine, self._zero, *_ = deepspeed.initialize(model=model, optimizer=unused, config=config)
        self.model: nn.Module = self._engine.module
        self.rank: int = dist.get_rank()
        self.world_size: int = self._engine.dp_world_size
        self.zero_stage = int(self._engine.zero_optimization_stage())
        shapes = {name: tensor.shape for name, tensor in initial.items()}
        self.layout = Layout(shapes, self.zero_stage, self.rank, self.world_size, self._engine.device)

        zero = self._zero
        (master,) = (
            zero.fp32_partitioned_groups_flat if zero_stage == 3 else zero.single_partition_of_fp32_groups
        )
        if zero_stage < 3 and dtype == torch.float32:  # Or ZeRO would copy one to the other at each step.
            master.data = zero.parallel_partitioned_bit16_groups[0][self.rank]
        self.weights: Tensor = master.detach()
        """ZeRO's own fp32 shard. After a change, call `publish`."""
        if not self._take_up(initial, dtype):
            raise RuntimeError(
                f"The shards of DeepSpeed {deepspeed.__version__} do not hold the weights where expected."
            )
        # A sum over one rank changes nothing. Stage 1 makes it anyway, so that one GPU can check that path.
        self._reduces = (zero_stage, self.world_size) != (2, 1)
        if not self._reduces:
            self._engine.enable_backward_allreduce = False
            zero._coalesce_grad_reduction = True
        # Stage 1 can add up a rank's passes before it communicates, but in bf16 that would lose digits.
        self._reduces_once = zero_stage == 1 and dtype == torch.float32

    def gradient(self, passes: Sequence[Callable[[], Tensor]]) -> Tensor:
        """Return this rank's shard of the gradient of the sum of all ranks' losses, in fp32.

        Every rank must run the same number of passes, and at least one.
        """
        shard, total = None, None
        for number, forward in enumerate(passes, 1):
            is_boundary = number == len(passes) or not self._reduces_once
            self._engine.set_gradient_accumulation_boundary(is_boundary)
            loss = forward()
            self._engine.backward(loss * self.world_size, scale_wrt_gas=False)  # ZeRO averages the ranks.
            total = loss.detach().clone() if total is None else total + loss.detach()
            if is_boundary:
                shard = self._added(shard, self._take_gradient())
        assert shard is not None and total is not None
        value = collectives.all_sum(total).item()
        if not math.isfinite(value):
            raise DivergedError(f"the loss is {value}")
        return shard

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
        zero = self._zero
        if self.zero_stage < 3:
            zero.update_lp_params()
            return
        zero.empty_partition_cache()
        zero._reassign_or_swap_out_partitioned_parameters(0)
        if zero.persistent_parameters:  # In one call, and not layer by layer.
            zero.persistent_parameters[0].all_gather(zero.persistent_parameters)

    def close(self) -> None:
        self._engine.destroy()
        nn.functional.linear = TORCHS_LINEAR  # Stage 3 put its own there, for the whole process.

    def _take_up(self, initial: Mapping[str, Tensor], dtype: torch.dtype) -> bool:
        """Give `weights` the digits that `dtype` has dropped. Return False if they are not `initial`."""
        if len(self.weights) != self.layout.size:
            return False
        for segment in self.layout.segments:
            held, exact = self.weights[segment.in_shard], segment.of(initial).to(self.weights.device)
            if not torch.equal(held, exact.to(dtype).float()):
                return False
            if dtype != torch.float32:
                held.copy_(exact)
        return True

    def _take_gradient(self) -> list[Tensor]:
        """Return the pieces of this rank's shard of the last backward pass's gradient, which ZeRO forgets."""
        zero = self._zero
        if self._reduces:
            pieces = list(zero.averaged_gradients.pop(0))
            if self.zero_stage < 3:
                zero.all_grad_tensors[0] = None
        else:
            pieces = [
                torch.zeros_like(weights) if weights.grad is None else weights.grad
                for weights in self.parameters.values()
            ]
        zero.zero_grad()
        return pieces

    def _added(self, shard: Tensor | None, pieces: list[Tensor]) -> Tensor:
        """Lay the pieces of a gradient end to end in fp32, and add them to `shard` if there is one."""
        if shard is not None:
            torch._foreach_add_(_unflatten_dense_tensors(shard, pieces), pieces)
            return shard
        shard = torch.empty_like(self.weights)
        torch._foreach_copy_(_unflatten_dense_tensors(shard, pieces), pieces)
        shard[sum(map(Tensor.numel, pieces)) :].zero_()
        return shard


def _place(deepspeed: Any, model: nn.Module, dtype: torch.dtype, config: dict[str, Any]) -> None:
    """Move the weights to this rank's device one by one. Stage 3 shards each before the next is read."""
    device = deepspeed.get_accelerator().current_device_name()
    shards_weights = config["zero_optimization"]["stage"] == 3
    first: Any = None
    for weights in model.parameters():
        # A write to a mapped file's pages would keep a copy of them for good.
        is_written = shards_weights or (weights.requires_grad and dist.get_world_size() > 1)
        weights.data = weights.data.to(device, dtype, copy=is_written)
        if first is not None:
            first.convert_to_zero_parameters([weights])
        elif shards_weights:
            first = weights
            deepspeed.zero.Init(nn.ParameterList([first]), config_dict_or_path=config)
    model.to(device)


def _cast_inputs_of_norms(model: nn.Module, dtype: torch.dtype) -> None:
    """Give norms their input in `dtype`. A buffer can make it fp32, which a CPU's autocast leaves so."""
    for layer in model.modules():
        if isinstance(layer, nn.LayerNorm | nn.GroupNorm):
            layer.register_forward_pre_hook(lambda _, given: (given[0].to(dtype), *given[1:]))


def _config(trainable: int, dtype: torch.dtype, zero_stage: int, on_gpu: bool) -> dict[str, Any]:
    gathered = GATHERED_ELEMENTS
    if on_gpu:  # Every rank must keep the same weights, even if their GPUs differ.
        gathered = int(GATHERED_SHARE * min(collectives.all_gather(capacity(on_gpu))) / dtype.itemsize)
    return {
        "train_micro_batch_size_per_gpu": 1,  # Required, but unused: the learner forms the batches.
        "zero_allow_untested_optimizer": True,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "data_types": {"keep_in_fp32_modules": []},  # They would make a second shard.
        "timers": {"throughput": {"enabled": False}},  # It waits for the GPU twice a step.
        "zero_optimization": {
            "stage": zero_stage,
            "reduce_bucket_size": min(int(BUCKET_SHARE * gathered), trainable),
            "sub_group_size": 2**62,  # One flat shard.
            "stage3_max_live_parameters": gathered,
            "stage3_max_reuse_distance": gathered,
            "stage3_param_persistence_threshold": WHOLE_ELEMENTS,
        },
    }
