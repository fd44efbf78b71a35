"""Loading a model without copying its weights, and then giving each tensor its dtype and its device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from tempfile import NamedTemporaryFile

import torch
from torch import Tensor, nn
from transformers import core_model_loading
from transformers.pytorch_utils import Conv1D

from cluster.process import patching


def mapping_files() -> AbstractContextManager[None]:
    """Return a block in which `from_pretrained` leaves each tensor in its file, and in its own dtype.

    Its `dtype="auto"` would round a checkpoint of mixed dtypes, and the buffers that a model computes.
    """
    read = getattr(core_model_loading, "_materialize_copy", None)
    if read is None:
        return nullcontext()  # It is private. Without it, loading only takes more memory.
    return patching.attribute(
        core_model_loading, "_materialize_copy", lambda tensor, device=None, dtype=None: read(tensor, device)
    )


@contextmanager
def posing_as_fp32(model: nn.Module) -> Iterator[None]:
    """Put an fp32 view of no size in place of each weight, so that layers added in the block are fp32."""
    stored = [(weights, weights.data) for weights in model.parameters() if weights.is_floating_point()]
    for weights, values in stored:
        weights.data = torch.zeros(()).expand(values.shape)
    try:
        yield
    finally:
        for weights, values in stored:
            weights.data = values


def in_temporary_file(values: Tensor) -> Tensor:
    """Return a copy in fp32 that lies in a file without a name, so that it need not stay in memory."""
    with NamedTemporaryFile(prefix="evolvesim-") as file:
        file.write(values.detach().float().contiguous().cpu().numpy().data)
        file.flush()
        return torch.from_file(file.name, shared=True, size=values.numel(), dtype=torch.float32)


def rounded_by_autocast(model: nn.Module) -> set[str]:
    """Return the names of the large matrices that autocast rounds to bf16 before each use."""
    tables = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Embedding)}
    linear = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Linear | Conv1D)} - tables
    return {
        name
        for name, weights in model.named_parameters()
        if (id(weights) in linear or (".experts." in name and weights.dim() == 3)) and "lora_" not in name
    }


def share_or_move(weights: Tensor, twin: Tensor | None, device: str, dtype: torch.dtype) -> None:
    """Put a parameter on `device` in `dtype`. If `twin` has the same values, the two share memory."""
    values = weights.data.to(device, dtype)
    is_same = twin is not None and twin.dtype == dtype and torch.equal(twin, values)
    weights.data = twin.data if twin is not None and is_same else values
