"""What the host sets for its whole process."""

import faulthandler
import functools
import logging
import os
import resource
import signal
import sys
import threading
import traceback
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn, Optional

from brine_host import bridge, layout

# Brine's own templates on the master have a limit too, since a minion's grains steer them.
MASTER_MEMORY_BYTES = 1 << 30
# Less than Brine waits before it ends this process and every daemon that a module has started.
EXIT_TIMEOUT_SECONDS = 1.0
SALT_LOG_LEVELS = {"garbage": 1, "trace": 5, "profile": 15}


def prepare(role: str, log_level: str) -> None:
    # Where a module was when it crashed, or when a time limit or a kill ended it.
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    _keep_bytecode_to_own_copies()
    _pass_on_logging(log_level)
    if role == "master":
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > MASTER_MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MASTER_MEMORY_BYTES, hard))


def exit_soon() -> None:
    """Python would wait for every thread that a module has left running."""
    if threading.active_count() > 1:
        timer = threading.Timer(EXIT_TIMEOUT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()


def end_fork(error: BaseException) -> NoReturn:
    """Ends a module's child with the status that Python would have given it."""
    if not isinstance(error, SystemExit):
        traceback.print_exc()
        os._exit(1)
    os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))


def _keep_bytecode_to_own_copies() -> None:
    write = SourceFileLoader.set_data

    def set_data(self: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if path.startswith(layout.ROOT + "/"):
            write(self, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign]
    sys.dont_write_bytecode = False


class _ToBrine(logging.Handler):
    """Brine's log takes secrets out."""

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock, which a thread would hold while it waits for the next request.
        thresholds = [(logging.ERROR, "error"), (logging.WARNING, "warning"), (logging.INFO, "info")]
        level = next((name for least, name in thresholds if record.levelno >= least), "debug")
        try:
            text = layout.as_in_tree(self.format(record))
            if bridge.is_fork():
                print(text)
            else:
                bridge.ask("function", function="log." + level, args=[text], builtin=True)
        except Exception:
            self.handleError(record)
        return True


def _pass_on_logging(level: str) -> None:
    for name, number in SALT_LOG_LEVELS.items():
        setattr(logging, name.upper(), number)
        setattr(logging.Logger, name, functools.partialmethod(logging.Logger.log, number))
    log = logging.Logger._log

    def log_as_salt(*args: Any, exc_info_on_loglevel: Optional[int] = None, once: bool = False, **kwargs: Any) -> None:
        if exc_info_on_loglevel is not None and logging.root.isEnabledFor(exc_info_on_loglevel):
            kwargs["exc_info"] = True
        log(*args, **kwargs)

    logging.Logger._log = log_as_salt  # type: ignore[method-assign]
    logging.root.addHandler(_ToBrine())
    logging.root.setLevel(level)
