"""YAML, read and written by Brine."""

from typing import Any

from salt._support import call, text_of
from salt.exceptions import CommandExecutionError
from salt.serializers import DeserializationError, SerializationError

available = True


def deserialize(stream_or_string: Any, **options: Any) -> Any:
    try:
        return call("slsutil.deserialize", "yaml", text_of(stream_or_string))
    except CommandExecutionError as error:
        raise DeserializationError(error) from error


def serialize(obj: Any, **options: Any) -> str:
    try:
        return str(call("slsutil.serialize", "yaml", obj, **options))
    except CommandExecutionError as error:
        raise SerializationError(error) from error
