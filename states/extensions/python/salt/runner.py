"""Runners, for a runner or a reaction."""

from typing import Any, Dict, Optional, Sequence

from brine_host import calls


class RunnerClient:
    def __init__(self, opts: Any = None) -> None:
        pass

    def cmd(
        self,
        fun: str,
        arg: Optional[Sequence[Any]] = None,
        kwarg: Optional[Dict[str, Any]] = None,
        print_event: bool = True,
    ) -> Any:
        return calls.runner(fun, arg or (), kwarg or {})
