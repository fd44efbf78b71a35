"""Keys that other settings leave without effect."""

from sim.config.layers import flatten
from sim.config.schema import Config
from sim.config.validation import fields

IGNORED_BY_TASK = {
    "qa": ("dialogue",),
    "dialogue": (
        "stream.alpha",
        "stream.beta",
        "stream.gamma",
        "model.abstention",
        "model.beams",
        "model.prompt",
    ),
}


def why_unused(key: str, config: Config) -> str | None:
    if {key, key.partition(".")[0]} & set(IGNORED_BY_TASK[config.task]):
        return f"the {config.task} task ignores it"
    if key in ("model.lora.alpha", "model.lora.targets") and not config.model.lora.rank:
        return "it is ignored unless model.lora.rank is set"
    return None


def set_in_vain(config: Config) -> list[str]:
    values = flatten(config.model_dump())
    return [
        f"{key} is set, but {reason}."
        for key, field in fields(Config)
        if (reason := why_unused(key, config)) and values[key] != field.default
    ]
