"""What the stand-ins share."""

import importlib
import sys
import types
from typing import Any, Callable, Mapping, Optional


def submodules_on_demand(package: str, moved: Optional[Mapping[str, str]] = None) -> Callable[[str], Any]:
    """A package's `__getattr__`. `moved` maps a name to the submodule that now holds it.

    Under Salt nearly everything is loaded already, so trees use `salt.utils.path` after a bare `import salt`.
    """

    def find(name: str) -> Any:
        if moved and name in moved:
            return getattr(importlib.import_module(f"{package}.{moved[name]}"), name)
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
            raise AttributeError(f"Brine does not provide `{package}.{name}`") from None

    # Python 3.6 does not look for a `__getattr__` in a module, only in its class.
    sys.modules[package].__class__ = type("module", (types.ModuleType,), {"__getattr__": staticmethod(find)})
    return find


def call(function: str, *args: Any, **kwargs: Any) -> Any:
    """Calls one of Brine's own execution functions, even where the tree has one of the same name."""
    return importlib.import_module("brine_host.calls").call("function", function, args, kwargs, builtin=True)


def delegate(function: str) -> Callable[..., Any]:
    """One of Brine's execution functions, as a Python function."""
    return lambda *args, **kwargs: call(function, *args, **kwargs)


def text_of(source: Any) -> str:
    """The content of text, bytes or an open file."""
    content = source.read() if hasattr(source, "read") else source
    return content if isinstance(content, str) else str(content, "utf-8")
