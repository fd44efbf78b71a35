"""Keeping credentials out of settings, which are saved with the results and shown in reports."""

import re
from collections.abc import Mapping
from typing import Any

from sim.errors import InputError, without_credentials

SECRET_NAME = re.compile(
    r"(?:^|[._-])(?:password|passwd|passphrase|secret|credentials?|authorization"
    r"|(?:api|access|secret|private)[_-]?key"
    # Not any name that ends in `token`: `pad_token` is no secret.
    r"|(?:access|api|auth|bearer|hf|hub|refresh|session|tracking)[_-]?token)$|(?:^|\.)token$",
    re.IGNORECASE,
)


def is_credential(key: str, value: Any) -> bool:
    """Tell whether a setting is a secret, by its name or by the form of its value."""
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        return False
    is_token_id = isinstance(value, int) and key.lower().endswith("token")
    return (bool(SECRET_NAME.search(key)) and not is_token_id) or without_credentials(str(value)) != str(
        value
    )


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
