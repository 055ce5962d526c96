"""YAML by the rules of SLS files, read and written by Brine."""

from collections import OrderedDict
from typing import IO, Any, Mapping, Optional

from salt.serializers import DeserializationError, yaml

YAMLError = DeserializationError


def safe_load(stream: Any, Loader: Any = None) -> Any:
    return yaml.deserialize(stream)


def _sorted(data: Any) -> Any:
    """An `OrderedDict` keeps its order, and so do keys that cannot be compared."""
    if isinstance(data, (list, tuple)):
        return [_sorted(item) for item in data]
    if not isinstance(data, Mapping):
        return data
    try:
        keys = list(data) if isinstance(data, OrderedDict) else sorted(data)
    except TypeError:
        keys = list(data)
    return {key: _sorted(data[key]) for key in keys}


def safe_dump(data: Any, stream: Optional[IO[str]] = None, sort_keys: bool = True, **kwargs: Any) -> Optional[str]:
    text = yaml.serialize(_sorted(data) if sort_keys else data, **{"allow_unicode": True, "sort_keys": False, **kwargs})
    text += "\n"
    if stream is None:
        return text
    stream.write(text)
    return None


load, dump = safe_load, safe_dump
