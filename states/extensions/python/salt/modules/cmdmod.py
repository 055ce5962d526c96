"""The `cmd` functions. Custom grains import them, since Salt gives grains no `__salt__`."""

from typing import Any

from salt._support import call, delegate

run = delegate("cmd.run")
run_all = delegate("cmd.run_all")
run_stderr = delegate("cmd.run_stderr")
run_stdout = delegate("cmd.run_stdout")
retcode = delegate("cmd.retcode")
script = delegate("cmd.script")
script_retcode = delegate("cmd.script_retcode")
shell = delegate("cmd.shell")
which = delegate("cmd.which")
has_exec = delegate("cmd.has_exec")


def _run_quiet(cmd: Any, **kwargs: Any) -> Any:
    return call("cmd.run", cmd, **{"ignore_retcode": True, **kwargs})


def _run_all_quiet(cmd: Any, **kwargs: Any) -> Any:
    return call("cmd.run_all", cmd, **{"ignore_retcode": True, **kwargs})


def _retcode_quiet(cmd: Any, **kwargs: Any) -> Any:
    return call("cmd.retcode", cmd, **{"ignore_retcode": True, **kwargs})
