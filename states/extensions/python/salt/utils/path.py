"""Paths, and finding programs."""

import os
import shutil
from typing import Iterable, Optional

from salt.exceptions import CommandNotFoundError

# Searched after `PATH`, which is often short under a service manager or cron.
_SYSTEM_FOLDERS = "/sbin:/bin:/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin"

islink, readlink, os_walk = os.path.islink, os.readlink, os.walk


def which(exe: Optional[str] = None) -> Optional[str]:
    folders = [folder for folder in (os.environ.get("PATH"), _SYSTEM_FOLDERS) if folder]
    return shutil.which(exe, path=":".join(folders)) if exe else None


def which_bin(exes: Iterable[str]) -> Optional[str]:
    return next(filter(None, map(which, exes)), None)


def check_or_die(command: str) -> None:
    if not which(command):
        raise CommandNotFoundError(f"the program `{command}` is not installed")


def join(*parts: str) -> str:
    """Unlike in `os.path.join`, a part that starts with a slash does not discard those before it."""
    return os.path.normpath(os.path.join(*parts[:1] or [""], *(part.lstrip("/") for part in parts[1:])))


def expand(path: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))
