"""How two mappings differ."""

from typing import Any, Container, Dict, Mapping, Optional, Set


class DictDiffer:
    def __init__(self, current_dict: Mapping[Any, Any], past_dict: Mapping[Any, Any]) -> None:
        self.current_dict, self.past_dict = current_dict, past_dict
        self.intersect = set(current_dict) & set(past_dict)

    def added(self) -> Set[Any]:
        return set(self.current_dict) - self.intersect

    def removed(self) -> Set[Any]:
        return set(self.past_dict) - self.intersect

    def changed(self) -> Set[Any]:
        return {key for key in self.intersect if self.current_dict[key] != self.past_dict[key]}

    def unchanged(self) -> Set[Any]:
        return self.intersect - self.changed()


diff = DictDiffer


def _only_in(one: Mapping[Any, Any], other: Mapping[Any, Any]) -> Dict[Any, Any]:
    differing = {key: value for key, value in one.items() if key not in other or other[key] != value}
    for key, value in differing.items():
        if isinstance(value, Mapping) and isinstance(other.get(key), Mapping):
            differing[key] = _only_in(value, other[key])
    return differing


def deep_diff(old: Any, new: Any, ignore: Optional[Container[Any]] = None) -> Dict[str, Any]:
    """A state's `changes`: what only `old` holds, and what only `new` does."""
    old, new = ({key: value for key, value in (side or {}).items() if key not in (ignore or ())} for side in (old, new))
    sides = {"old": _only_in(old, new), "new": _only_in(new, old)}
    return {side: part for side, part in sides.items() if part}
