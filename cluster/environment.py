"""The environment variables that a command passes on to the processes that work for it."""

import os

TORCH_DEFAULTS = {
    # Threads of LLVM's OpenMP, as on macOS, then sleep while they wait. cluster/spinning.py handles GNU's.
    "KMP_BLOCKTIME": "0",
    # Each step takes fresh memory for vectors as large as the model, which comes faster in huge pages.
    "THP_MEM_ALLOC_ENABLE": "1",
}
HUB_SETTINGS = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "HF_HUB_OFFLINE"),
    *("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_DISABLE_XET"),
)


def worker_variables() -> dict[str, str]:
    """Return the variables of a process that computes. The user's own values win."""
    own = {name: os.environ[name] for name in (*TORCH_DEFAULTS, *HUB_SETTINGS) if name in os.environ}
    return TORCH_DEFAULTS | own


def worker_secrets() -> dict[str, str]:
    """Return the hub's token, if there is one. It must stay out of runtime environments, which Ray logs."""
    from huggingface_hub import get_token

    return {"HF_TOKEN": token} if (token := get_token()) else {}
