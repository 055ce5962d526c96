"""Cuts a tree down to what a difference needs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from compare import arguments_of
from tree import Tree


def smaller_data(data: Any, depth: int = 0) -> Iterator[Any]:
    """The data less one part, the largest parts first. Nothing is left empty, which is an input of another kind."""
    if not isinstance(data, dict | list):
        return
    keys: list[Any] = list(data) if isinstance(data, dict) else list(range(len(data)))
    # A state's list of arguments may be empty.
    if len(keys) > 1 or (isinstance(data, list) and depth == 3):
        for key in keys:
            less = data.copy()
            del less[key]
            yield less
    for key in keys:
        for part in smaller_data(data[key], depth + 1):
            less = data.copy()
            less[key] = part
            yield less


def names_its_commands(sls: dict[str, dict[str, Any]]) -> bool:
    """A `cmd` state without a name would run its ID."""
    bodies = [item for data in sls.values() for item in data.items() if item[0] not in ("include", "exclude")]
    commands = [state_id for state_id, body in bodies if any(key.startswith("cmd.") for key in body)]
    return all({"name", "names"} & arguments_of(Tree(sls), state_id, "cmd").keys() for state_id in commands)


def smaller_trees(tree: Tree) -> Iterator[Tree]:
    for calls in smaller_data(tree.calls):
        yield replace(tree, calls=calls)
    for sls in smaller_data(tree.sls):
        if "app" in sls and names_its_commands(sls):
            yield replace(tree, sls=sls)
    for name, entry in tree.files.items():
        yield replace(tree, files={path: kept for path, kept in tree.files.items() if path != name})
        for lines in smaller_data(entry.content.splitlines(keepends=True)):
            yield replace(tree, files=tree.files | {name: replace(entry, content=b"".join(lines))})


def shrink(tree: Tree, still_differs: Callable[[Tree], bool]) -> Tree:
    """A tree from which no single part can go."""
    skipped, progressed = 0, False
    while True:
        candidates = list(smaller_trees(tree))
        # What did not help a moment ago seldom helps now, so it waits for the next round.
        found = next((at for at in range(skipped, len(candidates)) if still_differs(candidates[at])), None)
        if found is not None:
            tree, skipped, progressed = candidates[found], found, True
        elif progressed:
            skipped, progressed = 0, False
        else:
            return tree
