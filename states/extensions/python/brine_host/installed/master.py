"""Takes the place of Salt's connection to its master. Files come from the job's tree, and all else is refused."""

# The type checker sees the shims here, and not Salt.
# mypy: disable-error-code="import-not-found, attr-defined"

import hashlib
import os
import stat
from typing import Any, Dict, List, Optional

import salt.channel.client
import salt.crypt
from salt.exceptions import SaltClientError

from brine_host import bridge

Load = Dict[str, Any]
CHUNK_BYTES = 1 << 20
NO_MASTER = "Salt runs under Brine here, and has no master to ask"


def _ask(**question: str) -> Any:
    return bridge.ask("tree", kwargs=question)


class Channel:
    auth = ""

    def __init__(self, options: Dict[str, Any], **settings: Any) -> None:
        self._cache = os.path.join(options["cachedir"], "files")

    def send(self, load: Load, *args: Any, **kwargs: Any) -> Any:
        command = load.get("cmd")
        if command not in COMMANDS:
            raise SaltClientError(f"{NO_MASTER} for `{command}`")
        answer = COMMANDS[command](load)
        if command == "_file_hash" and not answer:
            self._forget(load)
        return answer

    def _forget(self, load: Load) -> None:
        """Salt's template loaders would go on using their copy of a file that has left the tree."""
        copy = os.path.normpath(f"{self._cache}/{load['saltenv']}/{_path(load)}")
        if copy.startswith(self._cache + "/") and os.path.isfile(copy):
            os.remove(copy)

    def close(self) -> None:
        pass

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, *failure: Any) -> None:
        pass


def _path(load: Load) -> str:
    """A leading bar only marks a name whose question mark begins no query."""
    path: str = load["path"]
    return path[1:] if path.startswith("|") else path


def _locate(load: Load) -> Optional[Dict[str, Any]]:
    found: Optional[Dict[str, Any]] = _ask(saltenv=str(load["saltenv"]), path=_path(load))
    return found


def _serve_file(load: Load) -> Load:
    found = _locate(load)
    if not found:
        return {"data": "", "dest": ""}
    with open(found["path"], "rb") as file:
        file.seek(load["loc"])
        return {"data": file.read(CHUNK_BYTES), "dest": _path(load)}


def _file_hash(load: Load) -> Any:
    found = _locate(load)
    if not found:
        return ""
    digest = hashlib.sha256()
    with open(found["path"], "rb") as file:
        for chunk in iter(lambda: file.read(CHUNK_BYTES), b""):
            digest.update(chunk)
    return {"hsum": digest.hexdigest(), "hash_type": "sha256"}


def _file_find(load: Load) -> Load:
    found = _locate(load)
    if not found:
        return {"path": "", "rel": ""}
    _, *rest = os.stat(found["path"])
    return {"path": found["path"], "rel": _path(load), "stat": [stat.S_IFREG | found["mode"], *rest]}


def _listed(load: Load, part: str) -> Any:
    listed, prefix = _ask(saltenv=str(load["saltenv"]))[part], load.get("prefix", "").strip("/")
    if isinstance(listed, dict):
        return {path: target for path, target in listed.items() if path.startswith(prefix)}
    return [path for path in listed if path.startswith(prefix)]


def _empty_folders(load: Load) -> List[str]:
    folders = _listed(load, "folders")
    parents = {os.path.dirname(path) for path in folders + _listed(load, "files")}
    return [folder for folder in folders if folder not in parents]


COMMANDS: Dict[Any, Any] = {
    "_serve_file": _serve_file,
    "_file_hash": _file_hash,
    "_file_find": _file_find,
    "_file_list": lambda load: _listed(load, "files"),
    "_dir_list": lambda load: _listed(load, "folders"),
    "_symlink_list": lambda load: _listed(load, "links"),
    "_file_list_emptydirs": _empty_folders,
    "_file_envs": lambda load: _ask(),
}


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise SaltClientError(NO_MASTER)


def install() -> None:
    """Everything in Salt that talks to a master gets its channel or its credentials from one of these."""
    salt.channel.client.ReqChannel.factory = staticmethod(Channel)
    salt.channel.client.AsyncReqChannel.factory = staticmethod(_refuse)
    salt.channel.client.AsyncPubChannel.factory = staticmethod(_refuse)
    salt.crypt.AsyncAuth.__new__ = staticmethod(_refuse)
    salt.crypt.SAuth.__new__ = staticmethod(_refuse)
