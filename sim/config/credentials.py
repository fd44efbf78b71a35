"""Keeping credentials out of settings, which are saved with the results and shown in reports."""

import re
from collections.abc import Mapping
from typing import Any

from sim.core.errors import InputError, without_credentials

SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|credentials?|authorization|(?:api|access|secret|private)[_-]?key"
    r"|(?:access|api|auth|bearer|hf|hub|refresh|session|tracking)[_-]?token)$",
    re.IGNORECASE,
)
RANDOM_TEXT = re.compile(r"(?=.*\d)[\w.=+/-]{16,}")
"""The form that marks a secret under any other name that ends in `token` or `key`, such as `pad_token`."""


def is_credential(key: str, value: Any) -> bool:
    """Tell whether a setting is a secret, by its name or by the form of its value."""
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        return False
    text = str(value)
    looks_secret = key.lower().endswith(("token", "key")) and RANDOM_TEXT.fullmatch(text)
    return bool(SECRET_NAME.search(key) or looks_secret) or without_credentials(text) != text


def refuse_credentials(settings: Any, key: str = "") -> None:
    """Raise an error that names the first key with a credential, at any depth, and does not show it."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            refuse_credentials(value, f"{key}.{name}".lstrip("."))
    elif isinstance(settings, list | tuple):
        for value in settings:
            refuse_credentials(value, key)
    elif is_credential(key, settings):
        raise InputError(
            f"{key} holds a credential. Settings are saved with the results, so a secret belongs in an "
            "environment variable, such as MLFLOW_TRACKING_URI, WANDB_API_KEY or HF_TOKEN, or one that your "
            "own class reads when it starts."
        )
