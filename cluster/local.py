"""Training in this process, as the only rank, with no Ray."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import joblib
import psutil
import torch
import torch.distributed as dist

from cluster.config import MOST_AUTOMATIC_THREADS, ClusterConfig
from cluster.errors import CapacityError
from cluster.handles import Handle, LocalHandle
from cluster.process import patching
from cluster.process.arithmetic import restoring_threads
from cluster.rank import Rank
from cluster.training.engine import rank_variables

REMEDY = (
    "Install a current NVIDIA driver and a CUDA build of torch that suits it (for AMD, a ROCm build), "
    "or set cluster.device=cpu."
)


def interface_variables(own_address: str = "127.0.0.1") -> dict[str, str]:
    """Return the variables that keep the ranks on the interface with this address. macOS's loopback is `lo0`.

    Gloo would take whichever the host's name resolves to, which other nodes may not reach. NCCL chooses well.
    """
    libraries = ("GLOO", "NCCL") if own_address.startswith("127.") else ("GLOO",)
    return {
        f"{library}_SOCKET_IFNAME": name
        for name, addresses in psutil.net_if_addrs().items()
        if any(address.address == own_address for address in addresses)
        for library in libraries
    }


def problem_here() -> str:
    """Return why this process cannot train on a GPU, or nothing if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA or ROCm"
    if not dist.is_nccl_available():
        return f"torch {torch.__version__} is built without NCCL"
    try:
        # A card that is too old for this build counts as available, and fails at its first kernel.
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        if "out of memory" not in str(error):  # A GPU that is full is only busy.
            return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return ""


def takes_gpus(device: str, find_problem: Callable[[], str]) -> bool:
    """Tell whether ranks go on GPUs, given `cluster.device` and a way to find what keeps them off."""
    if device == "cpu":
        return False
    problem = find_problem()
    if problem and device == "gpu":
        raise CapacityError(f"cluster.device=gpu, but {problem}. {REMEDY}")
    return not problem


def local_resources(config: ClusterConfig) -> tuple[int, bool]:
    """Return how many threads a local run computes with, and whether it uses a GPU."""
    on_gpu = takes_gpus(config.device, problem_here)
    cores = min(config.max_cores or joblib.cpu_count(), joblib.cpu_count())
    if (config.threads or 1) > cores:
        raise CapacityError(f"cluster.threads={config.threads}, but this process may use {cores}. Lower it.")
    return config.threads or min(cores, MOST_AUTOMATIC_THREADS), on_gpu


@contextmanager
def local_rank(threads: int, on_gpu: bool) -> Iterator[Handle[Rank]]:
    """Make this process a rank. Its process group stays afterwards, since DeepSpeed keeps hold of it."""
    if not dist.is_initialized():
        with patching.environment(interface_variables()):
            backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        # NCCL would end every command with a warning.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    if dist.get_world_size() > 1:
        raise CapacityError("cluster.local=true cannot run in a process that is one of several torch ranks.")
    rank = Rank(threads, on_gpu)
    try:
        with restoring_threads(), patching.environment(rank_variables(0, 1)):
            yield LocalHandle(rank)
    finally:
        rank.close()
