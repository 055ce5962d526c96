"""Calls of Brine's functions and states, with what a module would expect of functions in its own process."""

import copy
import os
from typing import Any, Callable, Dict, Sequence

from salt.utils.dictupdate import update

from brine_host import bridge, surroundings
from brine_host.data import CONTEXT, OPTS

LOOKUPS = ("pillar.get", "pillar.fetch", "grains.get", "grains.fetch", "config.get", "config.option", "defaults.get")
PLAIN_TYPES = (type(None), bool, int, float, str, list, dict)
_NOT_FOUND = os.urandom(16).hex()


def call(kind: str, name: str, args: Sequence[Any], kwargs: Dict[str, Any], builtin: bool = False) -> Any:
    """`kind` is `function` or `state`."""

    def ask(*args: Any, **kwargs: Any) -> Any:
        # Modules set `__opts__["test"]` to try a state dry.
        runs_states = kind == "state" or name.startswith("state.")
        fields = dict(function=name, args=args, kwargs=kwargs, builtin=builtin, test=runs_states and OPTS.test)
        answer = bridge.exchange(kind, host=surroundings.for_callback(), **fields)
        if name.startswith("state."):
            CONTEXT["retcode"] = int(answer.get("failed", False))
        return answer["result"]

    if kind == "state":
        return ask(*args, **kwargs)
    if name in IN_PLACE:
        return IN_PLACE[name](*args, **kwargs)
    if name in LOOKUPS:
        return _look_up(ask, name, args, kwargs)
    result = ask(*args, **kwargs)
    # Brine gives text if it is UTF-8 and bytes if not. Here the type must not depend on the content.
    if name.startswith("cmd."):
        return {key: _text(value) for key, value in result.items()} if isinstance(result, dict) else _text(result)
    if name == "file.read" and isinstance(result, str) and (args[1] if args[1:] else kwargs.get("binary")):
        return result.encode("utf-8")
    return result


def runner(name: str, args: Sequence[Any], kwargs: Dict[str, Any]) -> Any:
    return call("function", "saltutil.runner", (name,), {"arg": args, "kwarg": kwargs}, builtin=True)


def _text(value: Any) -> Any:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def _look_up(ask: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Dict[str, Any]) -> Any:
    """A default that is not plain data stays here, so that it comes back as itself."""
    default = args[1] if args[1:] else kwargs.get("default")
    if isinstance(default, PLAIN_TYPES):
        return ask(*args, **kwargs)
    found = (
        ask(args[0], _NOT_FOUND, *args[2:], **kwargs) if args[1:] else ask(*args, **{**kwargs, "default": _NOT_FOUND})
    )
    if found != _NOT_FOUND:
        return found
    # To Salt's pillar functions that means that no default was given.
    return "" if default is KeyError and name.startswith("pillar.") else default


def _merge(dest: Any, src: Any, merge_lists: bool = False, in_place: bool = True, convert_none: bool = True) -> Any:
    dest, src = ({} if convert_none and given is None else given for given in (dest, src))
    return update(dest if in_place else copy.deepcopy(dest), src, merge_lists=merge_lists)


def _update_each(
    dest: Any, defaults: Any, merge_lists: bool = True, in_place: bool = True, convert_none: bool = True
) -> Any:
    entries = _merge(dest, {}, in_place=in_place, convert_none=convert_none)
    for name, own in entries.items():
        entries[name] = _merge(defaults, own, merge_lists, in_place=False, convert_none=convert_none)
    return entries


# These change their first argument, of which Brine would only get a copy.
IN_PLACE: Dict[str, Callable[..., Any]] = {
    "defaults.merge": _merge,
    "defaults.update": _update_each,
    "slsutil.update": update,
}
