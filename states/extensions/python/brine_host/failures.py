"""Words an exception for the operator."""

import traceback
from typing import Any, Dict, Set

from brine_host import layout

MAX_CHARACTERS = 1 << 20
# The files that were rendered, whose names are paths in the tree already.
rendered: Set[str] = set()


def _is_in_tree(file: str) -> bool:
    return file in rendered or file.startswith(layout.TREE + "/")


def _is_ours(file: str) -> bool:
    return file.startswith(layout.HOST + "/") or file.startswith("<frozen importlib")


def _shown(text: str) -> str:
    """Fit to be sent, whatever the module put in its exception."""
    text = layout.as_in_tree(text).encode("utf-8", "backslashreplace").decode("utf-8")
    # Where a line ends so, Brine looks for the start of a secret.
    return text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + "..."


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def describe(error: BaseException, is_in_salt: bool) -> Dict[str, Any]:
    """The answer that reports `error`, with the innermost place in the tree and without the host's own frames."""
    report = traceback.TracebackException.from_exception(error)
    places = [(frame.filename, frame.lineno) for frame in report.stack]
    text = _text(error)
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        text = error.msg
    link: Any = report
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not _is_ours(frame.filename)]
        link = link.__cause__ or link.__context__
    kind = type(error).__name__
    answer: Dict[str, Any] = {"error": _shown(f"{kind}: {text}" if text else kind)}
    for file, line in places:
        if _is_in_tree(file):
            answer.update(file=layout.as_in_tree(file), line=line)
    # Salt's own exceptions are messages for the operator, and any other is a fault that a traceback helps to find.
    if "file" in answer or (is_in_salt and not type(error).__module__.startswith("salt.")):
        lines = list(report.format())
        # Such a message may quote another traceback, and would double at each level of calls through Brine.
        if "\n" in text:
            del lines[-len(list(report.format_exception_only())) :]
        answer["traceback"] = _shown("".join(lines))
    return answer
