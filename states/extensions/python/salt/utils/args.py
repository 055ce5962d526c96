"""Arguments of functions and commands."""

import inspect
import re
import shlex
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from salt.exceptions import SaltInvocationError
from salt.utils.data import is_true


class ArgSpec(NamedTuple):
    args: List[str]
    varargs: Optional[str]
    keywords: Optional[str]
    defaults: Optional[Tuple[Any, ...]]


def clean_kwargs(**kwargs: Any) -> Dict[str, Any]:
    return {name: value for name, value in kwargs.items() if not name.startswith("__")}


def invalid_kwargs(invalid_kwargs: Any, raise_exc: bool = True) -> str:
    message = "unknown arguments: " + ", ".join(f"`{name}`" for name in invalid_kwargs)
    if raise_exc:
        raise SaltInvocationError(message)
    return message


def shlex_split(s: Any, **kwargs: Any) -> Any:
    return shlex.split(s, **kwargs) if isinstance(s, str) else s


def split_input(val: Any, mapper: Optional[Callable[[Any], Any]] = None) -> List[Any]:
    """A list, from a list or from text with commas."""
    items = val if isinstance(val, list) else [item.strip() for item in str(val).split(",")]
    return [mapper(item) if mapper else item for item in items]


def parse_kwarg(string_: str) -> Tuple[Optional[str], Optional[str]]:
    found = re.fullmatch(r"([^\W\d][\w.-]*)=(?!=)(.*)", string_, re.DOTALL)
    return (found[1], found[2]) if found else (None, None)


def test_mode(**kwargs: Any) -> bool:
    return any(name.lower() == "test" and is_true(value) for name, value in kwargs.items())


def get_function_argspec(func: Callable[..., Any], is_class_method: Optional[bool] = None) -> ArgSpec:
    spec = inspect.getfullargspec(inspect.unwrap(func))
    takes_self = bool(is_class_method or inspect.ismethod(func))
    return ArgSpec(spec.args[takes_self:], spec.varargs, spec.varkw, spec.defaults)


def arg_lookup(fun: Callable[..., Any], aspec: Optional[ArgSpec] = None) -> Dict[str, Any]:
    names, _, _, defaults = aspec or get_function_argspec(fun)
    required = len(names) - len(defaults or ())
    return {
        "kwargs": {names[required + at]: value for at, value in enumerate(defaults or ())},
        "args": names[:required],
    }
