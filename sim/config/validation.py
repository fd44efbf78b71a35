"""Checking settings against their schema, with messages in the user's own keys."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, create_model

from sim.config.credentials import refuse_credentials
from sim.config.data import ROLES, DataKeys, Sources
from sim.config.layers import Tree, flatten, suggestion
from sim.config.schema import Config
from sim.core.errors import InputError
from strategies.plugin import Plugin

Model = TypeVar("Model", bound=BaseModel)


def validate(schema: type[Model], settings: Any, prefix: str = "") -> Model:
    """Return `settings` as a `schema`, or raise an `InputError` that names each bad key after `prefix`."""
    refuse_credentials(settings, prefix.rstrip("."))
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        raise InputError(
            "\n".join(_explain(problem, schema, prefix) for problem in error.errors())
        ) from error


def checked_data(settings: Any, roles: Sequence[str] = ()) -> Tree:
    """Return the `data` section with whole paths. It may also have the lists in a task's `data_roles`."""
    lists: Tree = {role: (Sources | None, None) for role in roles if role not in ROLES}
    section = create_model("Data", __base__=DataKeys, **lists) if lists else DataKeys
    return validate(create_model("Keys", data=(section, ...)), {"data": settings}).model_dump()["data"]


def options_of(plugin: type[Plugin], config: Config) -> Any:
    """Return a plug-in's options, from the section of the config that has its name."""
    return validate(plugin.Options, config.plugin_sections.get(plugin.name) or {}, f"{plugin.name}.")


def fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of `schema`, with pydantic's description of it."""
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def changed_keys(settings: BaseModel) -> list[str]:
    """Return the dotted keys whose values are not their schema's defaults."""
    values = flatten(settings.model_dump())
    return [key for key, field in fields(type(settings)) if values.get(key, field.default) != field.default]


def _explain(problem: Any, schema: type[BaseModel], prefix: str) -> str:
    key = prefix + ".".join(str(name) for name in problem["loc"] if name != "")
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        known = [name for name, _ in fields(schema, prefix)]
        misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = suggestion(key, misplaced) or suggestion(key, known)
        if misplaced and not hint:
            hint = f" Did you mean '{misplaced[0]}'?"
        if prefix and not hint:
            hint = f" The options are {', '.join(known)}." if known else " That part has no options."
        return f"Unknown key '{key}'.{hint}"
    if problem["type"] == "missing":
        return f"{key} must be set."
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key.rstrip('.')} is a group of keys, and cannot be {value!r}."
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should", 1)
    shown = "" if isinstance(value, dict) else f"={value!r:.80}"  # A group may hold a secret.
    return f"{key}{shown} cannot be used: {cause}."
