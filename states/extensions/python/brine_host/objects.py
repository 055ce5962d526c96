"""Calls from Jinja, which can hold a function's objects and sees what the function does to its arguments.

A list whose first item is a mark stands for something else: `["$tuple", ...]`, `["$ordered", mapping]`,
`["$object", handle, is_iterable, is_callable]`, and `["$list", ...]` for a list that would look marked.
"""

import collections
import itertools
import operator
import os
import types
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Callable, Dict, List

from brine_host import values

# A generator may never end, and an IPv6 network as good as never.
MAX_ITEMS = 100_000

# A frame leads to every built-in function, `eval` among them.
INTERNALS = (types.FrameType, types.CodeType, types.TracebackType)

_held: Dict[str, Any] = {}
# Tells this process's handles from those of one that has crashed.
_PREFIX = os.urandom(4).hex()


def call(function: Callable[..., Any], args: List[Any], kwargs: Dict[str, Any]) -> List[Any]:
    """The result, and then the position or name and the new value of each argument that has changed."""
    positional, named = _unmarked(args), _unmarked(kwargs)
    given = [(place, value, _marked(value, 0)) for place, value in [*enumerate(positional), *named.items()]]
    result = _marked(function(*positional, **named), 0)
    now = [(place, _marked(value, 0), before) for place, value, before in given]
    return [result] + [[place, after] for place, after, before in now if after != before]


def operate(operation: str, operands: List[Any]) -> List[Any]:
    if operation == "call":
        callee, args, kwargs = operands
        return call(_unmarked(callee), args, kwargs)
    if operation == "data":
        value = _unmarked(operands[0])
        return [_items(value) if isinstance(value, (range, Iterator)) else value]
    return [_marked(_OPERATIONS[operation](*map(_unmarked, operands)), 0)]


def _attribute(owner: Any, name: str) -> List[Any]:
    """Empty if there is none. Salt's templates cannot reach private ones, or the interpreter's, either."""
    try:
        found = [] if name.startswith("_") or isinstance(owner, INTERNALS) else [getattr(owner, name)]
    except AttributeError:
        return []
    return [value for value in found if not isinstance(value, INTERNALS)]


def _item(owner: Any, key: Any) -> List[Any]:
    try:
        return [owner[key]]
    except (TypeError, LookupError):
        return []


def _items(source: Any) -> List[Any]:
    items = list(itertools.islice(source, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ValueError(f"the `{type(source).__name__}` has more than the limit of {MAX_ITEMS:,} items")
    return items


_OPERATIONS: Dict[str, Callable[..., Any]] = {
    "attribute": _attribute,
    "item": _item,
    "list": _items,
    "first": lambda source: list(itertools.islice(source, 1)),
    "slice": lambda owner, *bounds: owner[slice(*bounds)],
    "order": lambda left, right: -1 if left < right else int(right < left),
    **{function.__name__: function for function in (str, repr, bool, len)},
    **{name: getattr(operator, name) for name in "eq contains add sub mul truediv floordiv mod pow".split()},
}


def _marked(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, (str, float, bytes, bytearray)):
        return value
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return value
    if depth > values.MAX_DEPTH:
        raise ValueError(f"a value for Brine holds itself, or is nested more than {values.MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        entries = {key: _marked(item, depth + 1) for key, item in value.items()}
        return ["$ordered", entries] if isinstance(value, collections.OrderedDict) else entries
    if type(value) is tuple:
        return ["$tuple"] + [_marked(item, depth + 1) for item in value]
    if isinstance(value, (set, frozenset)):
        return _marked(values.in_order(value), depth)
    if isinstance(value, (list, KeysView, ValuesView, ItemsView)):
        items = [_marked(item, depth + 1) for item in value]
        return ["$list"] + items if items and isinstance(items[0], str) and items[0].startswith("$") else items
    handle = f"{_PREFIX}-{id(value)}"
    _held[handle] = value
    return ["$object", handle, isinstance(value, Iterable), callable(value)]


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    mark = value[0] if value else None
    if mark == "$object":
        if value[1] not in _held:
            raise LookupError("the object was lost when Python ended")
        return _held[value[1]]
    items = [_unmarked(item) for item in value]
    return tuple(items[1:]) if mark == "$tuple" else items[1:] if mark == "$list" else items
