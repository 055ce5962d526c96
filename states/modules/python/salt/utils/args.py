"""Arguments of functions and commands."""

from __future__ import annotations

import inspect
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from salt.exceptions import SaltInvocationError
from salt.utils.data import is_true


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def clean_kwargs(**kwargs: Any) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if not name.startswith("__")}


def invalid_kwargs(invalid_kwargs: Any, raise_exc: bool = True) -> str:
    message = "unknown arguments: " + ", ".join(f"`{name}`" for name in invalid_kwargs)
    if raise_exc:
        raise SaltInvocationError(message)
    return message


def shlex_split(s: Any, **kwargs: Any) -> Any:
    return shlex.split(s, **kwargs) if isinstance(s, str) else s


def split_input(val: Any, mapper: Callable[[Any], Any] | None = None) -> list[Any]:
    """A list, from a list or from text with commas."""
    items = val if isinstance(val, list) else [item.strip() for item in str(val).split(",")]
    return [mapper(item) if mapper else item for item in items]


def parse_kwarg(string_: str) -> tuple[str | None, str | None]:
    found = re.fullmatch(r"([^\W\d][\w.-]*)=(?!=)(.*)", string_, re.DOTALL)
    return (found[1], found[2]) if found else (None, None)


def test_mode(**kwargs: Any) -> bool:
    return any(name.lower() == "test" and is_true(value) for name, value in kwargs.items())


def get_function_argspec(func: Callable[..., Any], is_class_method: bool | None = None) -> ArgSpec:
    spec = inspect.getfullargspec(inspect.unwrap(func))
    takes_self = bool(is_class_method or inspect.ismethod(func))
    return ArgSpec(spec.args[takes_self:], spec.varargs, spec.varkw, spec.defaults)


def arg_lookup(fun: Callable[..., Any], aspec: ArgSpec | None = None) -> dict[str, Any]:
    names, _, _, defaults = aspec or get_function_argspec(fun)
    required = len(names) - len(defaults or ())
    return {
        "kwargs": {names[required + at]: value for at, value in enumerate(defaults or ())},
        "args": names[:required],
    }
