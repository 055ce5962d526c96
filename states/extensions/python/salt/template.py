"""Running a file or text through Brine's renderers."""

import os
import re
from typing import Any, Mapping, Optional

from salt._support import call
from salt.exceptions import CommandExecutionError, SaltRenderError


def _is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_data, value.values()))
    if isinstance(value, (list, tuple)):
        return all(map(_is_data, value))
    return value is None or isinstance(value, (str, bytes, int, float))


def _refuse_own_methods(text: str, name: str, value: Any) -> None:
    """A template gets a copy of the data, whose `get` would quietly differ from that of the caller's class."""
    classes = [
        kind
        for kind in type(value).__mro__
        if kind.__module__.split(".")[0] not in ("builtins", "collections", "typing")
    ]
    for method in re.findall(rf"(?<![\w.]){re.escape(name)}\.(\w+)\s*\(", text):
        if any(method in vars(kind) for kind in classes):
            raise SaltRenderError(f"the template calls `{name}.{method}`, but only data can be passed to a template")


def compile_template(
    template: str,
    renderers: Any,
    default: str,
    blacklist: Any = None,
    whitelist: Any = None,
    saltenv: Optional[str] = "base",
    sls: str = "",
    input_data: str = "",
    context: Optional[Mapping[str, Any]] = None,
    **kwargs: Any,
) -> Any:
    """What the file `template` renders to, or `input_data` if it is `:string:`. A missing file is an empty one."""
    if blacklist or whitelist:
        raise SaltRenderError("Brine cannot limit which renderers a template names")
    if template == ":string:":
        text, source = input_data, {"string": input_data}
    elif os.path.isfile(template):
        with open(template, encoding="utf-8", errors="replace") as file:
            text, source = file.read(), {"path": os.path.abspath(template)}
    else:
        return {}
    variables = {name: value for name, value in {**kwargs, **(context or {})}.items() if _is_data(value)}
    for name, value in variables.items():
        _refuse_own_methods(text, name, value)
    try:
        return call(
            "slsutil.renderer", default_renderer=default, saltenv=saltenv or "base", context=variables, **source
        )
    except CommandExecutionError as error:
        raise SaltRenderError(error) from None


def compile_template_str(
    template: str, renderers: Any, default: str, blacklist: Any = None, whitelist: Any = None, **kwargs: Any
) -> Any:
    return compile_template(":string:", renderers, default, blacklist, whitelist, input_data=template, **kwargs)
