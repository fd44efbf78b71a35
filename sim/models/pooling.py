"""The ways in which Sentence Transformers turns a text's hidden states into one vector."""

from collections.abc import Mapping
from typing import Any

from sim.core.errors import InputError

MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""Each mode by its flag in a Pooling module's config.json, in the order in which their vectors are joined."""


def pooling_modes(settings: Mapping[str, Any]) -> list[str]:
    """Return the modes that a Pooling module's config.json names, or sets the flags of."""
    named = settings.get("pooling_mode") or [mode for flag, mode in MODES.items() if settings.get(flag)]
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not set(modes) <= set(MODES.values()):
        raise InputError(f"model.name has a pooling that is not supported: {dict(settings)}.")
    return modes
