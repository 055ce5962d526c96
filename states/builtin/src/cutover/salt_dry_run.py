"""Makes a dry run with the host's Salt, under that Salt's own configuration and master. It speaks JSON."""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any


def plain(value: Any) -> Any:
    """Salt's returns may hold bytes, sets, and keys that are not text."""
    if isinstance(value, dict):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, (bool, int, float, str)) else str(value)


def record_compiled_states() -> list[Any]:
    """Returns a list that Salt fills with the states that it is about to run."""
    compiled: list[Any] = []
    engine = importlib.import_module("salt.state").State
    run = engine.call_chunks

    def record_and_run(self: Any, chunks: Any, *args: Any, **kwargs: Any) -> Any:
        compiled.extend(plain(chunks))
        return run(self, chunks, *args, **kwargs)

    engine.call_chunks = record_and_run
    return compiled


def main() -> None:
    request = json.load(sys.stdin)
    # Modules may print, and that must not become part of the answer.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    config, client, version = (importlib.import_module(f"salt.{name}") for name in ("config", "client", "version"))
    options = config.minion_config(request["file"])
    options.update(request["options"], auth_tries=2, master_tries=1)
    compiled = record_compiled_states()
    caller = client.Caller(mopts=options)
    returned = caller.cmd(request["function"], *request["args"], test=True, concurrent=True, **request["kwargs"])
    pillar = caller.sminion.opts.get("pillar", {})
    found = {"release": version.__version__, "return": returned, "compiled": compiled, "pillar": pillar}
    json.dump(plain(found), answer)
    answer.close()
    # Salt may leave threads behind that would keep the process alive.
    os._exit(0)


main()
