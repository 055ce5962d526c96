"""Comparing versions."""

import functools
import logging
import operator
import re
from typing import Any, Callable, Optional, Tuple

_PEP_440 = re.compile(
    r"v?(?:(?P<epoch>\d+)!)?(?P<release>\d+(?:\.\d+)*)"
    r"(?:[-_.]?(?P<stage>alpha|a|beta|b|rc|c|preview|pre)[-_.]?(?P<pre>\d*))?"
    r"(?:(?:-(?=\d)|[-_.]?(?:post|rev|r)[-_.]?)(?P<post>\d*))?"
    r"(?:[-_.]?dev[-_.]?(?P<dev>\d*))?(?:\+(?P<local>[a-z0-9._-]+))?"
)
_OPERATORS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">=": "ge", ">": "gt"}


class InvalidVersion(ValueError):
    """Text is not a version of a Python package."""


@functools.total_ordering
class _Ordered:
    """A version, which also compares with text."""

    _key: Tuple[Any, ...]

    def __init__(self, vstring: str) -> None:
        self.vstring = vstring

    def _compare(self, other: object, holds: Callable[[Any, Any], bool]) -> Any:
        other = type(self)(other) if isinstance(other, str) else other
        return holds(self._key, other._key) if isinstance(other, type(self)) else NotImplemented

    def __eq__(self, other: object) -> Any:
        return self._compare(other, operator.eq)

    def __lt__(self, other: object) -> Any:
        return self._compare(other, operator.lt)

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        return self.vstring

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.vstring!r})"


class LooseVersion(_Ordered):
    """Any text, compared by its runs of digits and of other characters. A number comes before a word."""

    def __init__(self, vstring: str) -> None:
        super().__init__(vstring)
        parts = re.findall(r"\d+|[a-z]+|[^\da-z.]+", vstring)
        self.version = [int(part) if part.isdecimal() else part for part in parts]
        self._key = tuple((isinstance(part, str), part) for part in self.version)


class Version(_Ordered):
    """A version of a Python package, as in PEP 440."""

    def __init__(self, version: str) -> None:
        super().__init__(version)
        found = _PEP_440.fullmatch(version.strip().lower())
        if not found:
            raise InvalidVersion(f"`{version}` is not a version")
        self.release = tuple(map(int, found["release"].split(".")))
        self.major, self.minor, self.micro = (*self.release, 0, 0)[:3]
        pre, post, dev = (None if found[name] is None else int(found[name] or 0) for name in ("pre", "post", "dev"))
        if pre is not None:
            stage = {"a": 1, "b": 2}.get(found["stage"][0], 3)
        else:
            stage = 0 if dev is not None and post is None else 4
        release = list(self.release)
        while release and release[-1] == 0:
            release.pop()
        after = (-1 if post is None else post, dev is None, dev or 0, LooseVersion(found["local"] or "")._key)
        self._key = (int(found["epoch"] or 0), tuple(release), stage, pre or 0, after)


parse = StrictVersion = Version


def version_cmp(pkg1: Any, pkg2: Any, ignore_epoch: bool = False) -> int:
    first, second = (LooseVersion(str(text).split(":", 1)[-1] if ignore_epoch else str(text)) for text in (pkg1, pkg2))
    return -1 if first < second else int(first != second)


def compare(
    ver1: str = "",
    oper: str = "==",
    ver2: str = "",
    cmp_func: Optional[Callable[..., Any]] = None,
    ignore_epoch: bool = False,
) -> bool:
    order = (cmp_func or version_cmp)(ver1, ver2, ignore_epoch=ignore_epoch)
    return oper in _OPERATORS and order is not None and bool(getattr(operator, _OPERATORS[oper])(order, 0))


def warn_until(version: Any, message: str, *args: Any, **kwargs: Any) -> None:
    """Logs the warning. Under Salt it turns into an error with that release."""
    logging.getLogger(__name__).warning(message.replace("{version}", str(version)))
