"""Finds what is wrong with the tree's Python files without running them."""

import ast
import contextlib
import importlib
import importlib.util
import json
import os
import sys
import sysconfig
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from brine_host import layout

# Every Salt has these.
SALTS_LIBRARIES = {"distro", "jinja2", "jmespath", "msgpack", "psutil", "requests", "yaml"}
NO_SHIM = "Brine does not provide"
CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}


def findings(libraries: bool, has_salt: bool) -> List[Dict[str, Any]]:
    """An installed Salt provides the imports that the shims lack."""
    return [found for found in _findings(libraries) if not (has_salt and found["message"].startswith(NO_SHIM))]


def needs_salt(file: str, source: Optional[str], has_declined: bool) -> bool:
    """Whether a file of the tree is better off in Salt's Python, for a `salt.*` name or a library that only that has.

    A file that may need a library of this Python stays, and so does one that can do without what is missing.
    """
    path = os.path.join(layout.TREE, file)
    try:
        tree = _parse(path) if source is None else ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    imported = {name.partition(".")[0] for node in ast.walk(tree) for name in _imported(node)}
    libraries = {name for name in imported - {"salt"} if not _is_at_hand(name, path)}
    missing = {name for name in libraries if importlib.util.find_spec(name) is None}
    if has_declined:
        return bool(missing)
    if libraries - missing - SALTS_LIBRARIES:
        return False
    required = {name.partition(".")[0] for _, name, is_import in _uses(tree) if is_import}
    return bool(missing & required) or any(_missing_imports(tree, path, False)) or _uses_lacking_utility(tree, imported)


def _uses_lacking_utility(tree: ast.AST, imported: Set[str]) -> bool:
    """Whether the file imports one of the `_utils` that lacks a shim, or names it as `__utils__` would."""
    faults = [found["file"] for found in _findings(False) if found["message"].startswith(NO_SHIM)]
    lacking = {file.split("/")[1].partition(".")[0] for file in faults if file.startswith("_utils/")}
    return any(name in imported or f"'{name}." in ast.dump(tree) for name in lacking)


def _findings(libraries: bool) -> List[Dict[str, Any]]:
    """The answer depends only on the unpacked files and on Python's version, so it is kept beside them."""
    kept = os.path.join(layout.ROOT, f"findings-{sys.hexversion:x}-{libraries}.json")
    with contextlib.suppress(OSError, ValueError), open(kept) as file:
        return list(json.load(file))
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(layout.TREE) for name in names]
    found = [
        {"file": layout.as_in_tree(path), "line": line, "message": message}
        for path in sorted(paths)
        if path.endswith(".py")
        for line, message in _faults(path, libraries)
    ]
    with contextlib.suppress(OSError), open(kept, "w") as file:
        json.dump(found, file)
    return found


def _parse(path: str) -> ast.AST:
    with open(path, "rb") as file:
        return ast.parse(file.read(), path)


def _faults(path: str, libraries: bool) -> Iterator[Tuple[int, str]]:
    try:
        tree = _parse(path)
    except (SyntaxError, ValueError) as error:
        yield getattr(error, "lineno", 0) or 0, f"it is not valid Python: {getattr(error, 'msg', error)}"
        return
    yield from _missing_imports(tree, path, libraries)


def _missing_imports(tree: ast.AST, path: str, libraries: bool) -> Iterator[Tuple[int, str]]:
    imports_salt = any(name.partition(".")[0] == "salt" for node in ast.walk(tree) for name in _imported(node))
    short_names = _short_names(tree)
    told: Set[str] = set()
    for line, name, is_import in _uses(tree):
        top, _, rest = name.partition(".")
        if top in short_names and not is_import:
            top, name = "salt", f"{short_names[top]}.{rest}"
        if top == "salt":
            missing = _missing_stand_in(name) if imports_salt else None
            message = f"{NO_SHIM} `{missing}`"
        else:
            missing = top if libraries and is_import and not _is_at_hand(top, path) else None
            message = f"`{top}` is not in Python's standard library, so it must be installed where this file runs"
        if missing and missing not in told:
            told.add(missing)
            yield line, message


def _imported(node: ast.AST) -> List[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}.{alias.name}".replace(".*", "") for alias in node.names]
    return []


def _short_names(tree: ast.AST) -> Dict[str, str]:
    """What `files` means after `from salt.utils import files`. A name that is also used otherwise is left out."""
    meanings: Dict[str, Set[str]] = {}
    for node in ast.walk(tree):
        for alias, imported in zip(getattr(node, "names", ()), _imported(node)):
            meanings.setdefault(alias.asname or alias.name, set()).add(imported)
        if isinstance(node, ast.arg):
            meanings.setdefault(node.arg, set()).add("")
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            meanings.setdefault(node.id, set()).add("")
    sole = {name: found.pop() for name, found in meanings.items() if len(found) == 1}
    return {name: full for name, full in sole.items() if full.startswith("salt.") and not _missing_stand_in(full)}


def _dotted(node: ast.AST) -> Optional[str]:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(_dotted(node) in CATCH_IMPORT_ERRORS for node in ast.walk(handler.type))


def _uses(node: ast.AST, is_optional: bool = False) -> Iterator[Tuple[int, str, bool]]:
    """Each dotted name that is imported or read, with its line and whether it is imported. An import that the file
    is ready to do without is left out."""
    line = getattr(node, "lineno", 0)
    yield from ((line, name, True) for name in _imported(node) if not is_optional)
    dotted = _dotted(node) if isinstance(node, ast.Attribute) else None
    if dotted:
        yield line, dotted, False
        return
    # The handlers hold the fallback, which is as optional as what they guard.
    is_guarded = isinstance(node, ast.Try) and any(map(_catches_import_errors, node.handlers))
    for child in ast.iter_child_nodes(node):
        yield from _uses(child, is_optional or is_guarded)


def _missing_stand_in(name: str) -> Optional[str]:
    """The shortest start of `name` that does not exist."""
    parts = name.split(".")
    found = importlib.import_module("salt")
    for end in range(2, len(parts) + 1):
        start = ".".join(parts[:end])
        try:
            found = getattr(found, parts[end - 1], None) or importlib.import_module(start)
        except ImportError:
            return None if parts[end - 1] in vars(found) else start
        if not isinstance(found, type(sys)):
            break
    return None


def _is_at_hand(name: str, importer: str) -> bool:
    own = [os.path.join(folder, name) for folder in (os.path.dirname(importer), os.path.join(layout.TREE, "_utils"))]
    if name in sys.builtin_module_names or any(os.path.isdir(path) or os.path.isfile(path + ".py") for path in own):
        return True
    if hasattr(sys, "stdlib_module_names"):
        return name in sys.stdlib_module_names
    spec = importlib.util.find_spec(name)
    origin = (spec and spec.origin) or ""
    return origin.startswith(sysconfig.get_path("stdlib")) and "-packages" not in origin
