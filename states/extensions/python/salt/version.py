"""The release of Salt that Brine follows."""

from salt._support import call

__version__: str = call("test.version")
__version_info__ = tuple(int(part) for part in __version__.split("."))
