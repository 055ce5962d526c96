"""The Python 3 half of `six`, for modules written while Salt ran on Python 2."""

import io
from typing import Any, Iterator, Mapping, Tuple, Union

from salt._support import submodules_on_demand

__getattr__ = submodules_on_demand(__name__)

PY2, PY3 = False, True
string_types, integer_types, class_types = (str,), (int,), (type,)
text_type, binary_type = str, bytes
StringIO, BytesIO = io.StringIO, io.BytesIO
unichr = chr


def iteritems(mapping: Mapping[Any, Any]) -> Iterator[Tuple[Any, Any]]:
    return iter(mapping.items())


def iterkeys(mapping: Mapping[Any, Any]) -> Iterator[Any]:
    return iter(mapping)


def itervalues(mapping: Mapping[Any, Any]) -> Iterator[Any]:
    return iter(mapping.values())


def b(text: str) -> bytes:
    return text.encode("latin-1")


def u(text: str) -> str:
    return text


def ensure_binary(value: Union[str, bytes], encoding: str = "utf-8", errors: str = "strict") -> bytes:
    return value.encode(encoding, errors) if isinstance(value, str) else value


def ensure_str(value: Union[str, bytes], encoding: str = "utf-8", errors: str = "strict") -> str:
    return value.decode(encoding, errors) if isinstance(value, bytes) else value


ensure_text = ensure_str
