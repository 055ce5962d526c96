"""JSON."""

from typing import Any

from salt._support import text_of
from salt.serializers import DeserializationError, SerializationError
from salt.utils import json

available = True


def deserialize(stream_or_string: Any, **options: Any) -> Any:
    try:
        return json.loads(text_of(stream_or_string), **options)
    except ValueError as error:
        raise DeserializationError(error) from error


def serialize(obj: Any, **options: Any) -> str:
    try:
        return json.dumps(obj, **options)
    except (TypeError, ValueError) as error:
        raise SerializationError(error) from error
