"""Jobs on minions, for a runner or a reaction, and functions on this host."""

from typing import Any, Dict, Optional, Sequence

from brine_host import calls


class LocalClient:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> "LocalClient":
        return self

    def __exit__(self, *args: Any) -> None:
        pass

    def cmd(
        self,
        tgt: Any,
        fun: str,
        arg: Sequence[Any] = (),
        timeout: Optional[float] = None,
        tgt_type: str = "glob",
        kwarg: Optional[Dict[str, Any]] = None,
    ) -> Any:
        return calls.runner("salt.execute", (tgt, fun), {"arg": arg, "tgt_type": tgt_type, "kwarg": kwarg})

    def cmd_async(
        self,
        tgt: Any,
        fun: str,
        arg: Sequence[Any] = (),
        tgt_type: str = "glob",
        kwarg: Optional[Dict[str, Any]] = None,
    ) -> Any:
        return calls.runner("salt.execute_async", (tgt, fun), {"arg": arg, "tgt_type": tgt_type, "kwarg": kwarg})


def get_local_client(*args: Any, **kwargs: Any) -> LocalClient:
    return LocalClient()


class Caller:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def cmd(self, fun: str, *args: Any, **kwargs: Any) -> Any:
        return calls.call("function", fun, args, kwargs)
