"""HTTP requests, made by Brine."""

from __future__ import annotations

from salt._support import delegate

query = delegate("http.query")
