"""Opening, copying and removing files."""

import contextlib
import fcntl
import os
import re
import shutil
import stat
import tempfile
import urllib.parse
from typing import IO, Any, Iterator, List, Optional

from salt.utils import atomicfile, stringutils

rename = os.replace


def fopen(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> IO[Any]:
    """`open`, with text as UTF-8 and line ends left as they are."""
    if file in (0, 1, 2):
        raise TypeError(f"the descriptor {file} is a standard stream, and may not be opened")
    if "b" not in mode:
        kwargs = {"newline": "", **({} if len(args) > 1 else {"encoding": "utf-8"}), **kwargs}
    opened: IO[Any] = open(file, mode, *args, **kwargs)
    return opened


@contextlib.contextmanager
def flopen(file: Any, mode: str = "r", **kwargs: Any) -> Iterator[IO[Any]]:
    """`fopen` under a lock, which readers share. A file is not emptied until the lock is held."""
    with fopen(file, mode, opener=lambda path, flags: os.open(path, flags & ~os.O_TRUNC, 0o666), **kwargs) as opened:
        fcntl.flock(opened, fcntl.LOCK_EX if opened.writable() else fcntl.LOCK_SH)
        if "w" in mode:
            opened.truncate()
        yield opened


@contextlib.contextmanager
def fpopen(*args: Any, uid: int = -1, gid: int = -1, mode: Optional[int] = None, **kwargs: Any) -> Iterator[IO[Any]]:
    """`fopen` that gives the file an owner and permissions first."""
    with fopen(*args, **kwargs) as opened:
        if (uid, gid) != (-1, -1):
            os.fchown(opened.fileno(), uid, gid)
        if mode is not None:
            os.fchmod(opened.fileno(), stat.S_IMODE(mode))
        yield opened


def mkstemp(*args: Any, close_fd: bool = True, **kwargs: Any) -> Any:
    descriptor, path = tempfile.mkstemp(*args, **kwargs)
    if not close_fd:
        return descriptor, path
    os.close(descriptor)
    return path


def copyfile(source: str, dest: str, backup_mode: str = "", cachedir: str = "") -> None:
    if backup_mode in ("minion", "both") and cachedir:
        raise ValueError("Brine's `copyfile` keeps no backup; copy the old file first")
    with open(source, "rb") as old, atomicfile.atomic_open(dest, "wb") as new:
        if not os.path.exists(dest):
            os.fchmod(new.fileno(), stat.S_IMODE(os.fstat(old.fileno()).st_mode))
        shutil.copyfileobj(old, new)


def recursive_copy(source: str, dest: str) -> None:
    for folder, _, names in os.walk(source):
        target = os.path.join(dest, os.path.relpath(folder, source))
        os.makedirs(os.path.normpath(target), exist_ok=True)
        for name in names:
            shutil.copyfile(os.path.join(folder, name), os.path.join(target, name))


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)


def safe_rm(tgt: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(tgt)


def rm_rf(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        remove(path)


def list_files(directory: str) -> List[str]:
    below = (os.path.join(folder, name) for folder, folders, names in os.walk(directory) for name in folders + names)
    return [directory, *below]


def is_empty(filename: str) -> bool:
    return os.path.exists(filename) and os.path.getsize(filename) == 0


def is_binary(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return stringutils.is_binary(file.read(2048))


def get_umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


@contextlib.contextmanager
def set_umask(mask: Optional[int]) -> Iterator[None]:
    before = os.umask(get_umask() if mask is None else mask)
    try:
        yield
    finally:
        os.umask(before)


def normalize_mode(mode: Any) -> Optional[str]:
    """A mode as four octal digits. The number 644 means `0644`."""
    return None if mode is None else str(mode).strip("\"'").replace("0o", "").lstrip("0").zfill(4)


def st_mode_to_octal(mode: int) -> str:
    return f"{stat.S_IMODE(mode):04o}"


def safe_filename_leaf(file_basename: str) -> str:
    return re.sub(r'[\\/:*?"<>|]', lambda found: urllib.parse.quote(found[0], safe=""), file_basename)
