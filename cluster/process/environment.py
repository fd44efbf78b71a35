"""The environment variables of the processes that compute: a command's own, and its actors'."""

import os

SHORT_SPINS = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "0"}
"""How long a waiting thread spins before it sleeps, under GNU's OpenMP and under LLVM's, as on macOS.

On a busy machine, a thread that spins keeps the one that it waits for from running. On an idle one, threads
that sleep at once are slow to wake. GNU's default is 300,000 turns, which is several milliseconds.
"""
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
"""Each step takes fresh memory for vectors as large as the model, which comes faster in huge pages."""
PASSED_ON = (
    *SHORT_SPINS,
    *HUGE_PAGES,
    "OMP_WAIT_POLICY",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_ENDPOINT",
    "HF_HUB_OFFLINE",
    "HF_HUB_ETAG_TIMEOUT",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_DISABLE_XET",
)


def worker_variables() -> dict[str, str]:
    """Return the variables that a process needs before it imports torch. The user's own values win."""
    users = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    if "OMP_WAIT_POLICY" in users:  # A count of spins would override it.
        return HUGE_PAGES | users
    return SHORT_SPINS | HUGE_PAGES | users


def worker_secrets() -> dict[str, str]:
    """Return the hub's token and endpoints' keys. Keep them out of runtime environments: Ray logs those."""
    from huggingface_hub import get_token

    keys = {name: os.environ.get(name) for name in ("OPENAI_API_KEY", "EVOLVESIM_JUDGE_KEY")}
    return {name: secret for name, secret in (keys | {"HF_TOKEN": get_token()}).items() if secret}
