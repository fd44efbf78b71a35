"""A pretend GPU, on which tensors compute as on the CPU, and fail to mix with the CPU's as on a real one.

It sees the forward pass, the optimiser and the strategies, but not the backward pass or DeepSpeed.
"""

from contextlib import ExitStack, contextmanager
from functools import wraps
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from cluster.training import engine

PRETEND, HOST = torch.device("cpu:1"), torch.device("cpu")
MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}


def is_there(tensor):
    return not tensor.is_meta and hasattr(tensor.untyped_storage(), "is_pretend")


def put_there(*tensors):
    for tensor in tensors:
        tensor.untyped_storage().is_pretend = True  # So that every view of it is there too.


def names_it(device):
    return isinstance(device, str | torch.device) and str(device) in ("cuda", "cuda:0", "cpu:1")


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), named=None):
        name, named = getattr(function, "__name__", ""), named or {}
        tensors = [each for each in tree_leaves((arguments, named)) if isinstance(each, Tensor)]
        there = any(map(is_there, tensors))
        if name == "__get__":
            attribute = function.__self__.__name__
            return (
                {"device": PRETEND, "is_cuda": True}.get(attribute)
                if there and attribute in ("device", "is_cuda")
                else function(*arguments)
            )
        if name == "_parse_to":
            return function(*arguments, **named)
        if name == "__deepcopy__":  # Its other argument holds all that has been copied so far.
            tensors, there = tensors[:1], is_there(tensors[0])
        if name == "grad":  # Each gradient is where its input is.
            gradients = function(*arguments, **named)
            put_there(*(own for own, given in zip(gradients, arguments[1], strict=True) if is_there(given)))
            return gradients
        if name in ("to", "type_as", "cpu"):
            return self._moved(function, arguments, named)
        if there:
            self._check(name, tensors)
        if named.get("device") is not None:
            there = names_it(named["device"])
            named = named | {"device": HOST} if there else named
        result = function(*arguments, **named)
        if there and name not in MAY_MIX:
            put_there(*(each for each in tree_leaves(result) if isinstance(each, Tensor)))
        return result

    def _check(self, name, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the pretend GPU cannot become an array")
        if name in INDEXING and is_there(tensors[0]):
            return  # Its indices may be on the CPU, and so may what is copied into a slice of it.
        if name not in MAY_MIX and any(each.dim() and not is_there(each) for each in tensors):
            raise RuntimeError(f"{name} got tensors on the pretend GPU and on the CPU")

    def _moved(self, function, arguments, named):
        tensor, *given = (*arguments, *named.values())
        places = [
            is_there(each) if isinstance(each, Tensor) else names_it(each)
            for each in given
            if isinstance(each, Tensor | str | torch.device)
        ]
        goes_there = function.__name__ != "cpu" and (places or [is_there(tensor)])[0]
        arguments, named = tree_map(lambda each: HOST if names_it(each) else each, (arguments, named))
        result = function(*arguments, **named)
        if goes_there != is_there(tensor):
            result = result.clone()
        if goes_there:
            put_there(result)
        return result


def outside(method, after):
    """Run DeepSpeed on the CPU, and then say which of its tensors would be on the GPU."""

    @wraps(method)
    def run(self, *arguments):
        with torch._C.DisableTorchFunction():
            result = method(self, *arguments)
            after(self, result)
        return result

    return run


def place_engine(self, _):
    put_there(self.weights, *self.model.parameters(), *self.model.buffers())
    self.layout.device = PRETEND


def seen(forward):
    def run():
        with torch._C._EnableTorchFunction():
            return forward()

    return run


@contextmanager
def pretend_gpu():
    """In the block, `cluster.device=gpu` works in local mode, at ZeRO stages 1 and 2."""
    start, gradient = engine.Engine.__init__, engine.Engine.gradient

    def differentiate(self, passes):
        self.layout.device = HOST
        try:
            return gradient(self, list(map(seen, passes)))
        finally:
            self.layout.device = PRETEND

    with ExitStack() as stack:
        for target, value in {
            "cluster.local.problem_here": str,
            "cluster.rank.capacity": lambda _: 2**40,
            "cluster.training.engine.Engine.__init__": outside(
                lambda self, *given: start(self, *given[:-1], False), place_engine
            ),
            "cluster.training.engine.Engine.gradient": outside(
                differentiate, lambda _, shard: put_there(shard)
            ),
            "cluster.training.engine.Engine.publish": outside(engine.Engine.publish, place_engine),
        }.items():
            stack.enter_context(patch(target, value))
        with PretendGpu():
            yield
