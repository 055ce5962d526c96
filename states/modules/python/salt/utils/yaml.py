"""YAML by the rules of SLS files, read and written by Brine."""

from typing import IO, Any, Optional

from salt.serializers import DeserializationError, yaml

YAMLError = DeserializationError


def safe_load(stream: Any, Loader: Any = None) -> Any:
    return yaml.deserialize(stream)


def safe_dump(data: Any, stream: Optional[IO[str]] = None, **kwargs: Any) -> Optional[str]:
    text = yaml.serialize(data, **{"allow_unicode": True, **kwargs}) + "\n"
    if stream is None:
        return text
    stream.write(text)
    return None


load, dump = safe_load, safe_dump
