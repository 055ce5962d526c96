"""HTTP requests, made by Brine."""

from salt._support import delegate

query = delegate("http.query")
