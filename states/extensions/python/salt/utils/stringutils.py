"""Text and bytes."""

import base64
import contextlib
import difflib
import fnmatch
import os
import re
import unicodedata
from typing import Any, Callable, Sequence, TypeVar, Union

_Converted = TypeVar("_Converted")


def _convert(value: Any, encoding: Union[str, Sequence[str], None], convert: Callable[[str], _Converted]) -> _Converted:
    """Converts with the first of the encodings that fits."""
    if not isinstance(value, (str, bytes, bytearray)):
        raise TypeError(f"text or bytes are needed, not {type(value).__name__}")
    *others, last = [encoding] if isinstance(encoding, str) else encoding or ["utf-8"]
    for other in others:
        with contextlib.suppress(UnicodeError):
            return convert(other)
    return convert(last)


def to_bytes(s: Any, encoding: Union[str, Sequence[str], None] = None, errors: str = "strict") -> bytes:
    return _convert(s, encoding, lambda name: s.encode(name, errors) if isinstance(s, str) else bytes(s))


def to_str(
    s: Any, encoding: Union[str, Sequence[str], None] = None, errors: str = "strict", normalize: bool = False
) -> str:
    text = _convert(s, encoding, lambda name: s if isinstance(s, str) else str(s, name, errors))
    return unicodedata.normalize("NFC", text) if normalize else text


to_unicode = to_str


def to_num(text: Any) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def to_none(text: Any) -> Any:
    return text if str(text).strip() else None


def is_quoted(value: Any) -> str:
    """The quotation mark around `value`, or empty text."""
    return value[0] if isinstance(value, str) and value[:1] in ("'", '"') and value[0] == value[-1] else ""


def dequote(value: Any) -> Any:
    return value[1:-1] if is_quoted(value) else value


def is_hex(value: Any) -> bool:
    try:
        int(value, 16)
    except (TypeError, ValueError):
        return False
    return True


def is_binary(data: Any) -> bool:
    """Whether `data` holds a NUL, or is more than three tenths unreadable."""
    if not isinstance(data, (str, bytes)):
        return False
    text = data if isinstance(data, str) else data.decode(errors="replace")
    return "\0" in text or len(re.findall("[\x01-\x07\x0b\x0e-\x1f\x7f\ufffd]", text)) > 0.3 * len(text)


def contains_whitespace(text: str) -> bool:
    return any(character.isspace() for character in text)


def random(size: int = 32) -> str:
    return base64.b64encode(os.urandom(size)).decode()[:size]


def human_to_bytes(size: Any, default_unit: str = "B", handle_metric: bool = False) -> int:
    """`2 MiB` as a number; 0 for what is not a size. With `handle_metric`, `2 MB` counts in thousands."""
    found = re.fullmatch(r"(\d+(?:\.\d*)?)\s*((?:[KMGTPEZY]I?)?B?)", str(size).strip().upper())
    if not found:
        return 0
    unit = found[2] or default_unit.upper()
    step = 1000 if handle_metric and unit[1:] == "B" else 1024
    return int(float(found[1]) * step ** "BKMGTPEZY".index(unit[0]))


def expr_match(line: str, expr: str) -> bool:
    """Whether `expr`, as a glob or as a regular expression, matches all of `line`."""
    try:
        return fnmatch.fnmatch(line, expr) or re.fullmatch(expr, line) is not None
    except (re.error, TypeError):
        return False


def check_whitelist_blacklist(value: str, whitelist: Any = None, blacklist: Any = None) -> bool:
    def is_in(patterns: Any) -> bool:
        return any(expr_match(value, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns))

    return not (blacklist and is_in(blacklist)) and (not whitelist or is_in(whitelist))


def get_diff(a: Sequence[Any], b: Sequence[Any], *args: Any, **kwargs: Any) -> str:
    return "".join(difflib.unified_diff([to_str(line) for line in a], [to_str(line) for line in b], *args, **kwargs))


def camel_to_snake_case(camel_input: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", camel_input).lower()


def snake_to_camel_case(snake_input: str, uppercamel: bool = False) -> str:
    first, *others = snake_input.split("_")
    return (first.capitalize() if uppercamel else first) + "".join(word.capitalize() for word in others)
