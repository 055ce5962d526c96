"""The standard `json`, with text outside ASCII written as it is."""

import contextlib
import json
import re
from typing import IO, Any

load, loads = json.load, json.loads


def dumps(obj: Any, **kwargs: Any) -> str:
    kwargs.setdefault("ensure_ascii", False)
    return json.dumps(obj, **kwargs)


def dump(obj: Any, fp: IO[str], **kwargs: Any) -> None:
    fp.write(dumps(obj, **kwargs))


def find_json(s: str) -> Any:
    """The first object or array in a program's noisy output."""
    for opening in re.finditer(r"[{\[]", s):
        with contextlib.suppress(ValueError):
            return json.JSONDecoder().raw_decode(s, opening.start())[0]
    raise ValueError("the text holds no JSON")
