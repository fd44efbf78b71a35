"""What strategies, triggers, tasks, scorers, metrics and streams have in common."""

import re
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidatorFunctionWrapHandler, field_validator


class Options(BaseModel):
    """The typed settings of a plug-in. A field's docstring is its help.

    Example:
        >>> class Settings(Options):
        ...     strength: float = 1.0
        >>> Settings(strength="0.5").strength
        0.5
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_true_as_one(cls, given: Any, convert: ValidatorFunctionWrapHandler) -> Any:
        value = convert(given)
        if isinstance(given, bool) and type(value) in (int, float):
            raise ValueError("it should be a number")
        return value


class Plugin:
    """A class that a config can name, with typed options."""

    name: ClassVar[str]
    """The key of its options in a config. By default, it is the class's name in snake case."""
    Options: ClassVar[type[Any]] = Options

    def __init_subclass__(cls) -> None:
        if not vars(cls).get("name"):  # An inherited name would share its options with the parent's.
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
