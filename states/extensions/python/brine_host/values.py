"""A message as one line of JSON. What JSON cannot hold is a mapping whose only key is a tag."""

import base64
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, Dict

TAGS = ("$bytes", "$float", "$map")
# Brine reads 128 levels of JSON.
MAX_DEPTH = 120
# Brine would end this process for more, and a generator may never end.
MAX_ITEMS = 2_000_000
MAX_BYTES = 64 << 20


def encode(message: Dict[str, Any]) -> bytes:
    line = json.dumps(_tagged(message, 0), separators=(",", ":")).encode("ascii") + b"\n"
    if len(line) > MAX_BYTES:
        raise ValueError(f"a value for Brine is longer than the limit of {MAX_BYTES >> 20} MiB")
    return line


def decode(line: bytes) -> Any:
    return json.loads(line.decode("utf-8"), object_hook=_untagged if b'{"$' in line else None)


def _tagged(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        try:
            value.encode("utf-8")
        except UnicodeEncodeError:
            return _tagged(value.encode("utf-8", "surrogateescape"), depth)
        return value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        # As a float it would lose digits.
        return value if -(1 << 63) <= value < 1 << 63 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, (bytes, bytearray)):
        return {"$bytes": base64.b64encode(value).decode("ascii")}
    if depth > MAX_DEPTH:
        raise ValueError(f"a value for Brine holds itself, or is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        looks_tagged = len(value) == 1 and next(iter(value)) in TAGS
        if not looks_tagged and all(isinstance(_tagged(key, depth + 1), str) for key in value):
            return {_tagged(key, depth + 1): _tagged(item, depth + 1) for key, item in value.items()}
        return {"$map": [[_tagged(key, depth + 3), _tagged(item, depth + 3)] for key, item in value.items()]}
    if isinstance(value, (set, frozenset)):
        return [_tagged(item, depth + 1) for item in in_order(value)]
    # An address, a network, a date, a path or an exception.
    if not isinstance(value, (list, tuple)) and "__str__" in _own_attributes(type(value)):
        return str(value)
    if isinstance(value, Iterable):
        items = list(itertools.islice(value, MAX_ITEMS + 1))
        if len(items) > MAX_ITEMS:
            raise ValueError(f"a `{type(value).__name__}` for Brine has more than the limit of {MAX_ITEMS:,} items")
        return [_tagged(item, depth + 1) for item in items]
    raise TypeError(f"a value of the type `{type(value).__name__}` cannot be passed to Brine")


def _own_attributes(kind: type) -> Any:
    return {name for base in kind.__mro__[:-1] for name in vars(base)}


def in_order(items: Any) -> Any:
    """A set's own order differs from run to run, and would change a file each time."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _untagged(mapping: Dict[str, Any]) -> Any:
    if len(mapping) != 1:
        return mapping
    if "$bytes" in mapping:
        return base64.b64decode(mapping["$bytes"])
    if "$float" in mapping:
        return float(mapping["$float"])
    if "$map" in mapping:
        return {_hashable(key): value for key, value in mapping["$map"]}
    return mapping


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
