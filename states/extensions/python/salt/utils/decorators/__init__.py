"""Decorators for a module's functions."""

import functools
import importlib
import shlex
import subprocess
from typing import Any, Callable, Dict, Optional, Union

from salt._support import submodules_on_demand
from salt.exceptions import CommandExecutionError
from salt.utils.path import which as _which

__getattr__ = submodules_on_demand(__name__, {"which": "path", "which_bin": "path"})


def memoize(func: Callable[..., Any]) -> Callable[..., Any]:
    """Remembers results by how the arguments print, so lists and mappings may be among them."""
    results: Dict[str, Any] = {}

    @functools.wraps(func)
    def remembering(*args: Any, **kwargs: Any) -> Any:
        key = repr((args, sorted(kwargs.items())))
        if key not in results:
            results[key] = func(*args, **kwargs)
        return results[key]

    return remembering


def _is_met(dependency: Union[str, bool]) -> bool:
    if isinstance(dependency, bool):
        return dependency
    try:
        importlib.import_module(dependency)
    except ImportError:
        return _which(dependency) is not None
    return True


@functools.lru_cache(maxsize=None)
def _status(command: str) -> int:
    try:
        return subprocess.call(shlex.split(command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    except FileNotFoundError:
        return -1


def depends(
    *dependencies: Union[str, bool],
    fallback_function: Optional[Callable[..., Any]] = None,
    retcode: Optional[int] = None,
    nonzero_retcode: Optional[bool] = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function needs these modules, programs or conditions, or with either `retcode` argument, commands that
    exit so. Without one it fails, or its fallback runs."""

    def is_met(dependency: Union[str, bool]) -> bool:
        if retcode is not None:
            return _status(str(dependency)) == retcode
        return _is_met(dependency) if nonzero_retcode is None else bool(_status(str(dependency))) == nonzero_retcode

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            unmet = [str(dependency) for dependency in dependencies if not is_met(dependency)]
            if not unmet:
                return function(*args, **kwargs)
            if fallback_function:
                return fallback_function(*args, **kwargs)
            raise CommandExecutionError(f"`{function.__name__}` has unmet dependencies: {', '.join(unmet)}")

        return checked

    return decorate
