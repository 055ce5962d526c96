"""Lending globals to a function."""

import contextlib
from typing import Any, Callable, Iterator


@contextlib.contextmanager
def func_globals_inject(func: Callable[..., Any], **overrides: Any) -> Iterator[None]:
    scope = func.__globals__
    hidden = {name: scope[name] for name in overrides if name in scope}
    scope.update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            scope.pop(name, None)
        scope.update(hidden)
