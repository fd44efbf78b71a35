"""The pages' templates. They escape every value, so that users' text stays text."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from sim.core.wording import counted

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(counted=counted)


def script(name: str) -> dict[str, str]:
    """Return the variables with which a page holds this one script, and allows no other."""
    code = Path(__file__).with_name(name).read_text()
    return {
        "script": Markup(code),
        "script_hash": base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
    }
