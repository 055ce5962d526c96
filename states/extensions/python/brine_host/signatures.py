"""Writes a function's parameters as the protocol has them."""

import inspect
from typing import Any, Callable, Optional


def parameters(function: Callable[..., Any]) -> Optional[str]:
    def written(parameter: inspect.Parameter) -> str:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return ("*" if parameter.kind == parameter.VAR_POSITIONAL else "**") + parameter.name
        if parameter.default is parameter.empty:
            return parameter.name
        default = repr(parameter.default)
        return f"{parameter.name}={'...' if ',' in default else default}"

    try:
        return ", ".join(map(written, inspect.signature(function).parameters.values()))
    except (TypeError, ValueError):
        return None
