"""The umask and the environment. Under Salt a module shares them with all that it calls, so they go both ways."""

import os
import threading
from typing import Any, Dict, Optional

_reading_umask = threading.Lock()


def _umask() -> int:
    with _reading_umask:
        mask = os.umask(0o077)
        os.umask(mask)
        return mask


_START_UMASK = _umask()
# The environment as Brine knows it.
_known = dict(os.environ)


def adopt(settings: Dict[str, Any]) -> int:
    """Takes on the job's environment variables and the state's umask. Returns the umask as it was."""
    for name, value in settings["environment"].items():
        if _known.get(name) == value:
            continue
        if value is None:
            del _known[name]
            os.environ.pop(name, None)
        else:
            _known[name] = os.environ[name] = value
    return os.umask(_START_UMASK if settings["umask"] is None else settings["umask"])


def for_callback() -> Dict[str, Any]:
    """What modules have made of them."""
    current, mask = dict(os.environ), _umask()
    changed: Dict[str, Optional[str]] = {name: None for name in _known if name not in current}
    changed.update((name, value) for name, value in current.items() if _known.get(name) != value)
    return {"umask": None if mask == _START_UMASK else mask, "environment": changed}
