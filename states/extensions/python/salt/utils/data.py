"""Walking, comparing and converting nested data."""

import contextlib
from typing import Any, Callable, Dict, Iterable, Iterator, List, Mapping, MutableMapping, Optional, Tuple

from salt.utils import stringutils, yaml

_MISSING = object()


class CaseInsensitiveDict(MutableMapping[Any, Any]):
    """A mapping that finds a key in any case, and lists it as last written."""

    def __init__(self, init: Any = None, **kwargs: Any) -> None:
        self._entries: Dict[Any, Tuple[Any, Any]] = {}
        self.update(init or {}, **kwargs)

    @staticmethod
    def _fold(key: Any) -> Any:
        return key.lower() if isinstance(key, str) else key

    def __getitem__(self, key: Any) -> Any:
        return self._entries[self._fold(key)][1]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[self._fold(key)] = key, value

    def __delitem__(self, key: Any) -> None:
        del self._entries[self._fold(key)]

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))


def _child(data: Any, step: Any) -> Any:
    if isinstance(data, Mapping):
        if step in data:
            return data[step]
        return next((value for key, value in data.items() if str(key) == step), _MISSING)
    if isinstance(data, list):
        for item in data:
            found = _child(item, step) if isinstance(item, Mapping) else _MISSING
            if found is not _MISSING:
                return found
        with contextlib.suppress(ValueError, IndexError):
            return data[int(step)]
    return _MISSING


def traverse_dict_and_list(data: Any, key: Any, default: Any = None, delimiter: str = ":") -> Any:
    """What `a:0:b` leads to. In a list, a step is a key of one of its mappings, or else an index."""
    for step in key if isinstance(key, (list, tuple)) else str(key).split(delimiter):
        data = _child(data, step)
    return default if data is _MISSING else data


def traverse_dict(data: Any, key: str, default: Any = None, delimiter: str = ":") -> Any:
    for step in key.split(delimiter):
        if not isinstance(data, Mapping) or step not in data:
            return default
        data = data[step]
    return data


def compare_dicts(old: Optional[Mapping[Any, Any]] = None, new: Optional[Mapping[Any, Any]] = None) -> Dict[Any, Any]:
    before, after = old or {}, new or {}
    changed = (key for key in {**before, **after} if before.get(key, _MISSING) != after.get(key, _MISSING))
    return {key: {"old": before.get(key, ""), "new": after.get(key, "")} for key in changed}


def compare_lists(old: Optional[List[Any]] = None, new: Optional[List[Any]] = None) -> Dict[str, List[Any]]:
    before, after = old or [], new or []
    sides = {
        "new": [item for item in after if item not in before],
        "old": [item for item in before if item not in after],
    }
    return {side: items for side, items in sides.items() if items}


def _recode(data: Any, convert: Callable[[Any], Any], keep: bool, options: Mapping[str, Any]) -> Any:
    def walk(value: Any) -> Any:
        if isinstance(value, Mapping):
            kind: Any = type(value) if options.get("preserve_dict_class") else dict
            return kind({tuple(walk(k)) if isinstance(k, tuple) else walk(k): walk(v) for k, v in value.items()})
        if isinstance(value, (list, tuple)):
            items = [walk(item) for item in value]
            return tuple(items) if isinstance(value, tuple) and options.get("preserve_tuples") else items
        try:
            return convert(value) if isinstance(value, (str, bytes, bytearray)) else value
        except UnicodeError:
            if keep:
                return value
            raise

    return walk(data)


def decode(
    data: Any, encoding: Optional[str] = None, errors: str = "strict", keep: bool = False, **options: Any
) -> Any:
    """`data` with text in place of all its bytes. With `keep`, those that do not decode stay."""
    normalize = options.get("normalize", False)
    return _recode(data, lambda value: stringutils.to_str(value, encoding, errors, normalize), keep, options)


def encode(
    data: Any, encoding: Optional[str] = None, errors: str = "strict", keep: bool = False, **options: Any
) -> Any:
    return _recode(data, lambda value: stringutils.to_bytes(value, encoding, errors), keep, options)


decode_dict = decode_list = decode
encode_dict = encode_list = encode


def is_true(value: Any = None) -> bool:
    """A number is true above zero, and other text only if it is `true`."""
    with contextlib.suppress(TypeError, ValueError):
        return float(value) > 0
    return value.lower() == "true" if isinstance(value, str) else bool(value)


def is_list(value: Any) -> bool:
    return isinstance(value, list)


def is_iter(thing: Any, ignore: Tuple[type, ...] = (str,)) -> bool:
    return isinstance(thing, Iterable) and not isinstance(thing, ignore)


def exactly_n(iterable: Iterable[Any], amount: int = 1) -> bool:
    return sum(map(bool, iterable)) == amount


def exactly_one(iterable: Iterable[Any]) -> bool:
    return exactly_n(iterable)


def is_dictlist(data: Any) -> bool:
    return isinstance(data, list) and all(isinstance(item, dict) and len(item) == 1 for item in data)


def repack_dictlist(
    data: Any,
    strict: bool = False,
    recurse: bool = False,
    key_cb: Optional[Callable[[Any], Any]] = None,
    val_cb: Optional[Callable[[Any, Any], Any]] = None,
) -> Dict[Any, Any]:
    """A list of names and one-key mappings, as `pkgs` is, as one mapping. Anything else gives an empty one."""
    items = yaml.safe_load(data) if isinstance(data, str) else data
    if not isinstance(items, list):
        return {}
    items = [{item: None} if isinstance(item, (str, int, float)) else item for item in items]
    if not is_dictlist(items):
        return {}
    packed = {}
    for key, value in (pair for item in items for pair in item.items()):
        if recurse and is_dictlist(value):
            value = repack_dictlist(value, recurse=True)
        elif val_cb:
            value = val_cb(key, value)
        packed[key_cb(key) if key_cb else key] = value
    return packed


def sorted_ignorecase(to_sort: Iterable[str]) -> List[str]:
    return sorted(to_sort, key=str.lower)


def stringify(data: Iterable[Any]) -> List[str]:
    return [str(item) for item in data]


def substr_in_list(string_to_search_for: str, list_to_search: Iterable[str]) -> bool:
    return any(string_to_search_for in item for item in list_to_search)


def flatten(data: Iterable[Any], levels: Optional[int] = None, preserve_nulls: bool = False) -> List[Any]:
    flat = []
    for item in data:
        if is_iter(item) and levels != 0:
            flat += flatten(item, levels and levels - 1, preserve_nulls)
        elif preserve_nulls or item not in (None, "None", "null"):
            flat.append(item)
    return flat


def filter_falsey(data: Any, recurse_depth: Optional[int] = None, ignore_types: Iterable[type] = ()) -> Any:
    def inner(value: Any) -> Any:
        return filter_falsey(value, recurse_depth - 1, ignore_types) if recurse_depth else value

    def stays(value: Any) -> bool:
        return bool(value) or type(value) in ignore_types

    if isinstance(data, dict):
        return {key: value for key, value in zip(data, map(inner, data.values())) if stays(value)}  # noqa: B905
    return type(data)(filter(stays, map(inner, data))) if isinstance(data, (list, tuple, set)) else data
