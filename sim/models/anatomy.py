"""Where in a transformer a parameter lies, as far as its name tells."""

import re
from dataclasses import dataclass
from typing import Any

BLOCK = re.compile(r"(?:(enc|dec)oder\.)?\b(?:block|layers?|h)\.(\d+)\.(?:layer\.\d+\.)?(.*)")
FAMILIES = {
    # The first that fits counts: `self_attn_layer_norm` is a norm.
    "norm": r"norm|\bln_",
    "attention": r"attn|attention",
    "feed-forward": r"mlp|dense|\bfc\d|ffn",
    "embedding": r"shared|embed_|lm_head|\bw[tp]e\b",
}
COUNT_FROM_PADDING = ("roberta", "camembert", "mpnet", "longformer", "data2vec-text", "ibert", "luke", "xmod")
"""The families whose first token has the position 2."""


@dataclass(frozen=True)
class Place:
    """A parameter's block, its name within that block, and its family of layers."""

    block: str
    """The block, such as `enc 1` or `block 6`; or else `embed` or `other`."""
    kind: str
    """Its name within its block, such as `attn.c_attn.weight`."""
    family: str


def place_of(parameter: str) -> Place:
    """Return where the parameter of this name lies in its model."""
    name = parameter.replace(".default.", ".")  # peft's name for a model's only adapter.
    family = next((family for family, sign in FAMILIES.items() if re.search(sign, name.lower())), "other")
    if found := BLOCK.search(name):
        return Place(f"{found[1] or 'block'} {int(found[2]) + 1}", found[3], family)
    return Place("embed" if family == "embedding" else "other", name, family)


def dropout_settings(architecture: Any) -> list[str]:
    """Return the names of the rates of dropout in a model's config.json."""
    rates = (name for name, value in vars(architecture).items() if isinstance(value, float))
    return [name for name in rates if "dropout" in name or name.endswith("pdrop")]


def has_dropout(architecture: Any) -> bool:
    """Tell whether any rate of dropout is above 0 in a model's config.json, or in that of a part."""
    parts = [getattr(architecture, name, None) for name in architecture.sub_configs]
    if any(has_dropout(part) for part in parts if part is not None):
        return True
    return any(getattr(architecture, name) for name in dropout_settings(architecture))


def usable_positions(architecture: Any) -> int | None:
    """Return the most tokens that a model can read, or None if it has no such limit."""
    positions = getattr(architecture.get_text_config(), "max_position_embeddings", None) or 0
    if any(family in architecture.model_type for family in COUNT_FROM_PADDING):
        positions -= 2
    return positions if positions > 0 else None
