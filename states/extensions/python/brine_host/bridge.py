"""The pipes to Brine."""

import contextlib
import io
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, Callable, Dict, List, MutableMapping, Optional

from brine_host import values

Message = Dict[str, Any]

# Held by whichever thread is waiting for Brine. Between requests that is the main one, so others wait for the next.
_turn = threading.Condition()
# The requests that are being answered. Brine takes any answer for the last one's.
_open: List[Message] = []
# The request that each thread is answering, or was started or given its work for.
_serving: MutableMapping[threading.Thread, Optional[Message]] = weakref.WeakKeyDictionary()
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
    _follow_threads()
    with contextlib.suppress(EOFError):
        _converse(b"")


def _converse(line: bytes) -> Message:
    """Sends the line, and answers Brine's requests until it sends something else."""
    with _turn:
        _turn.wait_for(_may_ask)
        while True:
            _send(line)
            line = _input.readline()
            if not line:
                raise EOFError("Brine's job has ended")
            message: Message = values.decode(line)
            if "request" not in message:
                return message
            line = _answered(message)


def _answered(request: Message) -> bytes:
    global epoch
    thread = threading.current_thread()
    outer = _serving.get(thread)
    _serving[thread] = request
    _open.append(request)
    epoch += 1
    # The function may wait for threads that call Brine.
    _turn.release()
    line = _answer(request)
    if is_fork():
        # This child has returned from the module too.
        os._exit(0)
    _turn.acquire()
    _turn.wait_for(lambda: _open[-1] is request)
    _open.pop()
    _turn.notify_all()
    _serving[thread] = outer
    epoch += 1
    return line


def _may_ask() -> bool:
    """Brine takes any callback for the last request's, so a thread that works for an earlier one must wait."""
    own = _serving.get(threading.current_thread())
    return not any(request is own for request in _open[:-1])


def _follow_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_for_same_request(self: threading.Thread) -> None:
        _serving[self] = _serving.get(threading.current_thread())
        start(self)

    # A pool's threads may outlast the request that started them.
    def submit_for_same_request(__pool: Any, __work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        request = _serving.get(threading.current_thread())

        def work() -> Any:
            _serving[threading.current_thread()] = request
            return __work(*args, **kwargs)

        return submit(__pool, work)

    threading.Thread.start = start_for_same_request  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_for_same_request  # type: ignore[method-assign]


def is_fork() -> bool:
    return os.getpid() != _pid


def _send(line: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        _output.write(line)
        _output.flush()


def exchange(request: str, **fields: Any) -> Message:
    """Makes a callback, and returns its whole answer. Brine may make requests of its own before that."""
    global epoch
    if is_fork():
        raise RuntimeError("only the process that Brine started can call Brine, not a fork of it")
    message = _converse(values.encode(dict(fields, request=request)))
    if request in ("function", "state"):
        epoch += 1
    if "error" in message:
        from salt.exceptions import CommandExecutionError

        raise CommandExecutionError(message["error"])
    return message


def ask(request: str, **fields: Any) -> Any:
    return exchange(request, **fields)["result"]
