"""Addresses of files, `salt://` among them."""

from __future__ import annotations

import re
import urllib.parse
from collections.abc import Container


def parse(url: str) -> tuple[str, str | None]:
    """The path and the environment of a `salt://` address."""
    if not url.startswith("salt://"):
        return url, None
    path, _, saltenv = url[len("salt://") :].partition("?saltenv=")
    return path, saltenv or None


def create(path: str, saltenv: str | None = None) -> str:
    return f"salt://{path}?saltenv={saltenv}" if saltenv else f"salt://{path}"


def validate(url: str, protos: Container[str]) -> bool:
    return urllib.parse.urlparse(url).scheme in protos


def redact_http_basic_auth(output: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1<redacted>@", output)
