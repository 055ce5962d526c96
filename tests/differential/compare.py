"""Finds where two runs of one tree part."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from programs import Call, Result
from tree import Tree


@dataclass
class Difference:
    tree: Tree
    # `compile`, `order`, `outcome` or `files`.
    kind: str
    # The call in which it shows, and its number.
    salt: Call
    brine: Call
    number: int
    # The first state that differs, as each program has it.
    theirs: Result | None = None
    ours: Result | None = None

    @property
    def state(self) -> Result:
        found = self.theirs or self.ours
        return found or Result("", "", "", None, False, "")

    @property
    def arguments(self) -> dict[str, Any]:
        """Those written for that state."""
        return arguments_of(self.tree, self.state.id.removeprefix("listener_"), self.state.function.split(".")[0])

    @property
    def outcomes(self) -> tuple[str, str]:
        """Salt's and Brine's."""
        return self.theirs.outcome if self.theirs else "", self.ours.outcome if self.ours else ""

    def says(self, theirs: str, ours: str) -> bool:
        """Whether Salt's and Brine's comments on the same state hold these words."""
        if self.theirs is None or self.ours is None or self.theirs.key != self.ours.key:
            return False
        return theirs in self.theirs.comment and ours in self.ours.comment

    def describe(self) -> str:
        lines = [f"Call {self.number + 1} differs in its {self.kind}."]
        for name, call, result in (("Salt", self.salt, self.theirs), ("Brine", self.brine, self.ours)):
            said = f"{result.id} {result.function} {result.outcome}: {result.comment}" if result else call.error
            lines.append(f"{name}: {' '.join(str(said).split())[-300:]}")
            other = self.brine if call is self.salt else self.salt
            own = {path: entry for path, entry in call.after.items() if other.after.get(path) != entry}
            lines += [f"  {path}: {entry.kind} {entry.mode:04o} {entry.content!r}" for path, entry in own.items()]
        return "\n".join(lines) + "\n"


def arguments_of(tree: Tree, state_id: str, module: str) -> dict[str, Any]:
    bodies = [part.get(state_id, {}) for data in tree.sls.values() for part in (data, data.get("extend", {}))]
    lists = [items for body in bodies for function, items in body.items() if function.split(".")[0] == module]
    return {name: value for items in lists for item in items for name, value in item.items()}


def compare_states(tree: Tree, salt: Call, brine: Call, number: int) -> Iterator[Difference]:
    ours_by_key, theirs_by_key = ({result.key: result for result in call.results} for call in (brine, salt))
    # A state that did not run has no order that could matter.
    our_order = (ours for ours in brine.results if not theirs_by_key.get(ours.key, ours).held_back)
    for theirs in salt.results:
        ours = ours_by_key.get(theirs.key) if theirs.held_back else next(our_order, None)
        if ours is None or ours.key != theirs.key:
            yield Difference(tree, "order", salt, brine, number, theirs, ours)
        elif theirs.outcome != ours.outcome:
            yield Difference(tree, "outcome", salt, brine, number, theirs, ours)
        elif tree.independent and salt.after.get(ours.id) != brine.after.get(ours.id):
            yield Difference(tree, "files", salt, brine, number, theirs, ours)
    for extra in our_order:
        yield Difference(tree, "order", salt, brine, number, None, extra)


def differences(tree: Tree, salt_calls: list[Call], brine_calls: list[Call]) -> list[Difference]:
    """The first difference, after which the two hosts are no longer comparable; or all, of independent states."""
    for number, (salt, brine) in enumerate(zip(salt_calls, brine_calls, strict=True)):
        if (salt.error is None) != (brine.error is None):
            return [Difference(tree, "compile", salt, brine, number)]
        found = list(compare_states(tree, salt, brine, number))
        if not found and salt.after != brine.after:
            last = [call.results[-1] if call.results else None for call in (salt, brine)]
            found.append(Difference(tree, "files", salt, brine, number, *last))
        if found:
            return found if tree.independent else found[:1]
    return []
