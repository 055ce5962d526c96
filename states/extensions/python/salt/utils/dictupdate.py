"""Merging mappings, and changing what lies deep in one."""

import copy
from typing import Any, Callable, List, Mapping

from salt.exceptions import SaltInvocationError


def update(dest: Any, upd: Any, recursive_update: bool = True, merge_lists: bool = False) -> Any:
    """Merges `upd` into `dest`, and returns `dest`."""
    if not isinstance(dest, Mapping) or not isinstance(upd, Mapping):
        raise TypeError(f"{type(upd).__name__} cannot be merged into {type(dest).__name__}")
    target: Any = dest
    for key, new in upd.items():
        old = target.get(key) if recursive_update else None
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            update(old, new, merge_lists=merge_lists)
        elif merge_lists and isinstance(old, list) and isinstance(new, list):
            target[key] = old + [item for item in new if item not in old]
        else:
            target[key] = new
    return target


def merge_recurse(obj_a: Any, obj_b: Any, merge_lists: bool = False) -> Any:
    return update(copy.deepcopy(obj_a), obj_b, merge_lists=merge_lists)


def merge_overwrite(obj_a: Any, obj_b: Any, merge_lists: bool = False) -> Any:
    return {**copy.deepcopy(obj_a), **obj_b}


def merge_list(obj_a: Any, obj_b: Any) -> Any:
    return {key: [value, obj_b[key]] if key in obj_b else value for key, value in obj_a.items()}


def merge(obj_a: Any, obj_b: Any, strategy: str = "smart", renderer: str = "yaml", merge_lists: bool = False) -> Any:
    if strategy == "aggregate":
        raise SaltInvocationError("Brine does not support the merging strategy `aggregate`")
    if strategy == "list":
        return merge_list(obj_a, obj_b)
    return (merge_overwrite if strategy == "overwrite" else merge_recurse)(obj_a, obj_b, merge_lists)


def _descend(mapping: Any, steps: List[str]) -> Any:
    for step in steps:
        if not isinstance(mapping.get(step), dict):
            mapping[step] = {}
        mapping = mapping[step]
    return mapping


def ensure_dict_key(in_dict: Any, keys: str, delimiter: str = ":", ordered_dict: bool = False) -> Any:
    _descend(in_dict, keys.split(delimiter))
    return in_dict


def set_dict_key_value(in_dict: Any, keys: str, value: Any, delimiter: str = ":", ordered_dict: bool = False) -> Any:
    *steps, last = keys.split(delimiter)
    _descend(in_dict, steps)[last] = value
    return in_dict


def _changing_by(method: str, empty: Callable[[], Any]) -> Callable[..., Any]:
    def change(in_dict: Any, keys: str, value: Any, delimiter: str = ":", ordered_dict: bool = False) -> Any:
        *steps, last = keys.split(delimiter)
        parent = _descend(in_dict, steps)
        if parent.get(last) is None:
            parent[last] = empty()
        try:
            getattr(parent[last], method)(value)
        except (AttributeError, TypeError, ValueError) as error:
            raise SaltInvocationError(f"cannot {method} at `{keys}`: {error}") from error
        return in_dict

    return change


append_dict_key_value = _changing_by("append", list)
extend_dict_key_value = _changing_by("extend", list)
update_dict_key_value = _changing_by("update", dict)
