"""Telling a run's exported model that has responders from a plain one."""

from pathlib import Path

from cluster.folders import Folder

BEHIND_RESPONDERS = "behind-policy"
"""The variant under which weights are saved that have responders, so that `from_pretrained` finds none."""
FORMAT_1_POLICY = "policy.safetensors"
REFIT_CODE = "modeling_refit.py"
"""The file with which transformers loads a classifier that has taken in the head of `refit`."""


def variant_in(folder: Path) -> str | None:
    """Return the variant under which transformers finds the weights in `folder`."""
    return BEHIND_RESPONDERS if any(folder.glob(f"*.{BEHIND_RESPONDERS}*")) else None


def has_responders(weights: Folder | str) -> bool:
    """Tell whether a stored model answers otherwise than its weights alone would."""
    if not isinstance(weights, Folder):
        return False
    return bool(variant_in(weights.path)) or (weights.path / FORMAT_1_POLICY).exists()
