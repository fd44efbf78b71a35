"""The names of the small models that strategies match texts with."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
"""The default sentence encoder."""


def _located(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.absolute()) if path.is_dir() else name


ModelName = Annotated[str, Field(min_length=1), AfterValidator(_located)]
"""An option that is a hub name, or a folder, which is made absolute."""
