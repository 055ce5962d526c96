"""Decorators for functions that need a program."""

import functools
from typing import Any, Callable, Sequence

from salt.exceptions import CommandNotFoundError
from salt.utils import path


def which_bin(exes: Sequence[str]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if not path.which_bin(exes):
                raise CommandNotFoundError(f"`{function.__name__}` needs the program {' or '.join(exes)}")
            return function(*args, **kwargs)

        return checked

    return decorate


def which(exe: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return which_bin([exe])
