"""YAML by the rules of SLS files, read and written by Brine."""

from __future__ import annotations

from typing import IO, Any

from salt.serializers import DeserializationError, yaml

YAMLError = DeserializationError


def safe_load(stream: Any, Loader: Any = None) -> Any:
    return yaml.deserialize(stream)


def safe_dump(data: Any, stream: IO[str] | None = None, **kwargs: Any) -> str | None:
    text = yaml.serialize(data, **{"allow_unicode": True, **kwargs}) + "\n"
    if stream is None:
        return text
    stream.write(text)
    return None


load, dump = safe_load, safe_dump
