"""The pipes to Brine."""

import contextlib
import io
import os
import sys
import threading
from typing import Any, BinaryIO, Callable, Dict

from brine_host import values

Message = Dict[str, Any]

# Held by whichever thread is waiting for Brine. Between requests that is the main one, so others wait for the next.
_turn = threading.RLock()
_pid = os.getpid()
_input: BinaryIO
_output: BinaryIO
_answer: Callable[[Message], bytes]
# Counts the moments at which Brine's grains, pillar or opts may have changed.
epoch = 0


def connect() -> None:
    """Moves the pipes aside, so that nothing that a module or its commands read or print can touch them."""
    global _input, _output
    _input, _output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout.flush()
    printed = os.fdopen(1, "wb", buffering=0, closefd=False)
    sys.stdout = sys.stderr = io.TextIOWrapper(printed, "utf-8", "backslashreplace", write_through=True)
    # Ends any line that Python's own start has printed.
    _output.write(b"\n")


def serve(answer: Callable[[Message], bytes]) -> None:
    """Answers requests until Brine has no more."""
    global _answer
    _answer = answer
    line = b""
    while True:
        with _turn:
            _send(line)
            line = _input.readline()
        if not line:
            return
        line = _answered(values.decode(line))


def _answered(request: Message) -> bytes:
    global epoch
    epoch += 1
    line = _answer(request)
    epoch += 1
    if os.getpid() != _pid:
        # A module has forked, and this child has returned from it too.
        os._exit(0)
    return line


def _send(line: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        _output.write(line)
        _output.flush()


def ask(request: str, **fields: Any) -> Any:
    """Makes a callback. Brine may make requests of its own before it answers."""
    global epoch
    if os.getpid() != _pid:
        raise RuntimeError("only the process that Brine started can call Brine, not a fork of it")
    line = values.encode(dict(fields, request=request))
    with _turn:
        while True:
            _send(line)
            line = _input.readline()
            if not line:
                raise EOFError("Brine's job has ended")
            message = values.decode(line)
            if "request" not in message:
                break
            line = _answered(message)
        if request in ("function", "state"):
            epoch += 1
    if "error" in message:
        from salt.exceptions import CommandExecutionError

        raise CommandExecutionError(message["error"])
    return message["result"]


def call(__name: str, *args: Any, **kwargs: Any) -> Any:
    """Calls one of Brine's own execution functions, even where the tree has one of the same name."""
    return ask("function", function=__name, args=args, kwargs=kwargs, builtin=True)
