"""Keys that other settings leave without effect."""

from sim.config.schema import Config
from sim.config.validation import changed_keys, options_of
from sim.resolve.components import BUILT_IN, Components


def why_unused(key: str, config: Config, components: Components) -> str | None:
    """Return why `key` has no effect, or None if it has one."""
    section, task = key.partition(".")[0], components.task
    is_idle = section in config.plugin_sections and not components.has_section(section)
    if is_idle or key in task.ignored_keys or (key == "model.abstention" and not task.abstains):
        return f"the {task.name} task ignores it"
    if key in ("update.head_lr", "pretrain.head_lr") and not task.has_labels:
        return f"the {task.name} task has no head of labels"
    if key in ("model.lora.alpha", "model.lora.targets") and not config.model.lora.rank:
        return "it is ignored unless model.lora.rank is set"
    if key == "stream.part" and not config.stream.log:
        return "it is ignored unless stream.log is set"
    return None


def set_in_vain(config: Config, components: Components) -> list[str]:
    """Return a warning for each key that is set and has no effect."""
    keys = changed_keys(config)
    for name in config.plugin_sections.keys() & BUILT_IN.keys():
        if not components.has_section(name):
            keys += [f"{name}.{key}" for key in changed_keys(options_of(BUILT_IN[name], config))]
    reasons = {key: why_unused(key, config, components) for key in keys}
    return [f"{key} is set, but {reason}." for key, reason in reasons.items() if reason]
