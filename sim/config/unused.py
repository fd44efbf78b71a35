"""Keys that other settings leave without effect."""

from sim.config.layers import flatten
from sim.config.schema import Config
from sim.config.validation import fields
from sim.errors import InputError

IGNORED_BY_TASK = {
    "qa": ("dialogue",),
    "dialogue": (
        "stream.alpha",
        "stream.beta",
        "stream.gamma",
        "model.abstention",
        "model.beams",
        "model.prompt",
        "data.split_by",
        "eval.min_ukr",
    ),
}
ABOUT_SERVING = ("stream.log", "feedback", "trigger", "params.every.episodes", "update.lag", "gate")


def refuse_unsupported(config: Config) -> None:
    if config.task == "dialogue":
        spaced = config.params.get("every", {}).get("episodes", 1) != 1
        for key in _changed(config) + ["params.every.episodes"] * spaced:
            if {key, key.partition(".")[0]} & set(ABOUT_SERVING):
                raise InputError(f"{key} is for question answering: the dialogue task serves no queries.")


def why_unused(key: str, config: Config) -> str | None:
    if {key, key.partition(".")[0]} & set(IGNORED_BY_TASK[config.task]):
        return f"the {config.task} task ignores it"
    if key in ("model.lora.alpha", "model.lora.targets") and not config.model.lora.rank:
        return "it is ignored unless model.lora.rank is set"
    if key == "stream.part" and not config.stream.log:
        return "it is ignored unless stream.log is set"
    return None


def set_in_vain(config: Config) -> list[str]:
    reasons = {key: why_unused(key, config) for key in _changed(config)}
    return [f"{key} is set, but {reason}." for key, reason in reasons.items() if reason]


def _changed(config: Config) -> list[str]:
    values = flatten(config.model_dump())
    return [key for key, field in fields(Config) if values.get(key, field.default) != field.default]
