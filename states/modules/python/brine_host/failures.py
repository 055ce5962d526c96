"""Words an exception for the operator."""

import os
import traceback
from typing import Any, Dict, Set

from brine_host import layout

# The files that were rendered, whose names are paths in the tree already.
rendered: Set[str] = set()


def _is_in_tree(file: str) -> bool:
    return file in rendered or file.startswith(layout.TREE + "/")


def _is_ours(file: str) -> bool:
    return os.path.dirname(file) == layout.HOST or file.startswith("<frozen importlib")


def describe(error: BaseException) -> Dict[str, Any]:
    """The answer that reports `error`, with the innermost place in the tree and without the host's own frames."""
    report = traceback.TracebackException.from_exception(error)
    places = [(frame.filename, frame.lineno) for frame in report.stack]
    text = str(error)
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        text = error.msg
    link: Any = report
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not _is_ours(frame.filename)]
        link = link.__cause__ or link.__context__
    kind = type(error).__name__
    answer: Dict[str, Any] = {"error": layout.as_in_tree(f"{kind}: {text}" if text else kind)}
    for file, line in places:
        if _is_in_tree(file):
            answer.update(file=layout.as_in_tree(file), line=line)
    if "file" in answer:
        lines = list(report.format())
        # Such a message may quote another traceback, and would double at each level of calls through Brine.
        if "\n" in text:
            del lines[-len(list(report.format_exception_only())) :]
        answer["traceback"] = layout.as_in_tree("".join(lines))
    return answer
