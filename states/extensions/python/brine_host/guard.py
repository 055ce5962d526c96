"""Keeps a tree's Python from doing on the master what Brine's own functions may not do there.

This catches a module that would pass a minion's grains to a command, or that expects to be on a minion. It is no
defence against a module that sets out to get round it.
"""

import os
import sys
from typing import Any, Tuple

from brine_host import bridge, layout

COMMANDS = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "pty.spawn"}
# Each with the positions of the paths that it changes.
FILE_CHANGES = {
    "os.chmod": [0],
    "os.chown": [0],
    "os.link": [1],
    "os.mkdir": [0],
    "os.remove": [0],
    "os.removexattr": [0],
    "os.rename": [0, 1],
    "os.rmdir": [0],
    "os.setxattr": [0],
    "os.symlink": [1],
    "os.truncate": [0],
    "os.utime": [0],
    "shutil.rmtree": [0],
}
OUTREACH = {"socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "os.kill", "os.killpg"}
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

reach = "acts"
# The folders in which even `master check` may write, each with a closing slash.
writable = {layout.ROOT + "/"}
_is_unguarded = False


def install(allowed: str) -> None:
    """With `reads`, commands are refused. With `data`, so are the network and changes to files."""

    def hook(event: str, arguments: Tuple[Any, ...]) -> None:
        if event in COMMANDS:
            _refuse("command")
        elif reach == "data" and (event in OUTREACH or _changes_a_file(event, arguments)):
            _refuse("other")

    global reach, _is_unguarded
    reach = allowed
    if reach == "acts":
        return
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(hook)
        return
    # Before 3.8 there is no hook. Commands all pass through these, but the ways to change a file are too many.
    import subprocess

    for owner, name in [(subprocess.Popen, "_execute_child"), (os, "system"), (os, "execv"), (os, "execve")]:
        setattr(owner, name, lambda *args, **kwargs: _refuse("command"))
    _is_unguarded = reach == "data"


def require() -> None:
    """Call this before running any of the tree's code."""
    if _is_unguarded:
        raise RuntimeError("`master check` needs Python 3.8 or later to run a tree's Python")


def _changes_a_file(event: str, arguments: Tuple[Any, ...]) -> bool:
    positions = [0] if event == "open" and arguments[2] & WRITING else FILE_CHANGES.get(event, [])
    paths = [os.fsdecode(arguments[at]) for at in positions if not isinstance(arguments[at], int)]
    return any(path != os.devnull and not (os.path.abspath(path) + "/").startswith(tuple(writable)) for path in paths)


def _refuse(action: str) -> None:
    try:
        bridge.ask("act", function=action)
    except Exception as refusal:
        # The standard library takes this for a program that is not there, where it can do without.
        raise PermissionError(str(refusal)) from None
