"""Setting a process up to compute fast on its machine."""

import ctypes
import json
import platform
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Literal

import joblib
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor

from cluster.errors import TrainingError

Backend = Literal["torch", "onednn"]
LEAST_GAIN = 1.25
"""The speed-up that oneDNN must show. Near a tie, noise would give like machines different roundings."""
LEAST_PRODUCT = 2**22
"""The number of multiplications below which oneDNN's set-up costs more than it saves."""
LEAST_MATRIX = 2**16
"""The size of a matrix that oneDNN multiplies faster even by a single row, as in decoding."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
"""Parameters of glibc's `mallopt`."""
KEEP_FREED_MEMORY = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}
"""Otherwise each step would fault its large vectors in again, page by page."""
RETURN_FREED_MEMORY = {M_MMAP_MAX: 2**16, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}
"""The values that glibc reaches by itself in a process that frees large blocks."""
_this_thread = threading.local()


def prepare_process(threads: int) -> None:
    """Set this process's threads and memory allocator up for training and serving."""
    # Ray would leave it one thread. A node that someone else started may claim more cores than it has.
    torch.set_num_threads(min(threads, joblib.cpu_count()))
    _set_allocator(KEEP_FREED_MEMORY)
    # cuDNN's attention builds a plan for each new shape, and here nearly every row brings one.
    torch.backends.cuda.enable_cudnn_sdp(False)


@contextmanager
def restoring_threads() -> Iterator[None]:
    """Undo `prepare_process`'s threads and allocator after the block, in a process that is the user's."""
    before = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _set_allocator(RETURN_FREED_MEMORY)
        return_freed_memory()


def return_freed_memory() -> None:
    """Give the system the pages that this process has freed. Kept for ever, they would add up in a server."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def using_backend(backend: Backend) -> Iterator[None]:
    """Multiply this thread's matrices with `backend`, in a block. Autograd's rules stay as they are."""
    if backend == "torch" or getattr(_this_thread, "uses_onednn", False):
        yield
        return
    if not torch.backends.mkldnn.is_available():
        raise TrainingError("cluster.matmul=onednn needs a build of torch with oneDNN")
    with _KERNELS.registered():
        _this_thread.uses_onednn = True
        try:
            yield
        finally:
            _this_thread.uses_onednn = False


class _Kernels:
    """Our matrix products, which take the place of torch's for as long as any thread asks for them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def registered(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._library = torch.library.Library("aten", "IMPL")
                with warnings.catch_warnings(action="ignore"):  # It warns that a kernel is overridden.
                    self._library.impl("mm", _mm, "CPU")
                    self._library.impl("addmm", _addmm, "CPU")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    del self._library  # Torch's kernels come back with that.


_KERNELS = _Kernels()


def chosen_backend(wanted: Backend | Literal["auto"], on_gpu: bool) -> Backend:
    """Return the back end for matrix products that `wanted` stands for.

    `auto` is measured once for each kind of CPU and release of torch, and then read from the cache.
    """
    if wanted != "auto":
        return wanted
    if on_gpu or not torch.backends.mkldnn.is_available():
        return "torch"
    file = user_cache_path("evolvesim") / "matmul.json"
    machine = f"{cpu_name()}, {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}"
    known = {}
    with ExitStack() as stack:  # Without a cache that it can use, it measures each time.
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_suffix(".lock")))
        with suppress(OSError, ValueError):
            known = json.loads(file.read_text())
        if machine not in known:
            known[machine] = product_rates()
            with suppress(OSError):
                file.with_suffix(".draft").write_text(json.dumps(known, indent=2))
                file.with_suffix(".draft").replace(file)
    return "onednn" if known[machine]["onednn"] > LEAST_GAIN * known[machine]["torch"] else "torch"


def product_rates(dtype: torch.dtype = torch.float32, rounds: int = 5) -> dict[str, float]:
    """Return each back end's best GFLOPS on a linear layer's three products: forward, and both gradients."""
    inputs = torch.ones(1024, 512, dtype=dtype)
    weight = torch.ones(2048, 512, dtype=dtype)
    errors = torch.ones(1024, 2048, dtype=dtype)
    operations = 3 * 2 * len(inputs) * weight.numel()
    ways: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"torch": _default_mm, "onednn": _onednn_mm}
    rates = dict.fromkeys(ways, 0.0)
    for _ in range(rounds):
        for name, multiply in ways.items():
            started = time.perf_counter()
            multiply(inputs, weight.T)
            multiply(errors, weight)
            multiply(errors.T, inputs)
            rates[name] = max(rates[name], operations / (time.perf_counter() - started) / 1e9)
    return rates


@cache
def has_fast_bf16(device: str) -> bool:
    """Tell whether this kind of device multiplies faster in bf16 than in fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    if cpu_name().startswith("Intel"):  # Without AMX, its bf16 products run at half the rate of fp32.
        return bool(features.get("amx_bf16"))
    return any(features.get(name) for name in ("avx512_bf16", "bf16"))


def cpu_name() -> str:
    """Return the name of this machine's processor."""
    return str(torch.cpu.get_capabilities().get("cpu_name", platform.machine()))


def _set_allocator(settings: dict[int, int]) -> None:
    """Apply `settings`, if the allocator is glibc's."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in settings.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    is_plain = left.dtype == right.dtype == torch.float32 and left.dim() == right.dim() == 2
    is_large = is_plain and (left.numel() * right.shape[1] >= LEAST_PRODUCT or right.numel() >= LEAST_MATRIX)
    return is_large and getattr(_this_thread, "uses_onednn", False)


def _mm(left: Tensor, right: Tensor) -> Tensor:
    return (_onednn_mm if _suits_onednn(left, right) else _default_mm)(left, right)


def _addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if beta == alpha == 1 and _suits_onednn(left, right):
        return _onednn_mm(left, right).add_(bias)
    return torch.addmm(bias, left, right, beta=beta, alpha=alpha, out=left.new_empty(0))


def _default_mm(left: Tensor, right: Tensor) -> Tensor:
    return torch.mm(left, right, out=left.new_empty(0))  # With `out`, it is another kernel than ours.


def _onednn_mm(left: Tensor, right: Tensor) -> Tensor:
    # Private, but torch has no public way to oneDNN's fp32 product for dense tensors.
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
