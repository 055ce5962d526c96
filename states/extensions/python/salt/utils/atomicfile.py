"""Replacing a file in one step."""

import contextlib
import os
import stat
import tempfile
from typing import IO, Any, Iterator


@contextlib.contextmanager
def atomic_open(filename: str, mode: str = "w") -> Iterator[IO[Any]]:
    """A file that takes the place of `filename`, with its owner and mode, if the block ends without an exception."""
    if mode not in ("w", "wt", "wb"):
        raise TypeError(f"a file cannot be replaced atomically in the mode `{mode}`")
    descriptor, draft = tempfile.mkstemp(prefix=".brine-", dir=os.path.dirname(os.path.abspath(filename)))
    try:
        with open(descriptor, mode, encoding=None if "b" in mode else "utf-8") as file:
            if os.path.isfile(filename):
                old = os.stat(filename)
                os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            yield file
        os.replace(draft, filename)
    except BaseException:
        os.unlink(draft)
        raise
