"""Changing process-wide settings for the length of a block, where a library offers no argument for them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables, and afterwards undo every change that the block made to any."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Replace an attribute of a module or a class."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def variable(context: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable, which other threads do not see."""
    token = context.set(value)
    try:
        yield
    finally:
        context.reset(token)
