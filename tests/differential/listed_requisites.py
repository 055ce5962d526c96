"""Deliberate differences in requisites and guards."""

import json
from collections.abc import Iterator
from typing import Any

from compare import Difference
from listed import Listed

listed = Listed()


def written(found: Difference, *names: str) -> Iterator[Any]:
    """The items of these requisites, anywhere in the tree."""
    for data in found.tree.sls.values():
        bodies = [body for key, body in (data | data.get("extend", {})).items() if isinstance(body, dict)]
        bodies += [body for key, body in data.items() if key in data.get("extend", {})]
        arguments = [item for body in bodies for items in body.values() if isinstance(items, list) for item in items]
        yield from (item for argument in arguments for name in names for item in argument.get(name, []))


def has(found: Difference, *names: str) -> bool:
    """Whether the state that differs has one of these requisites, or some state has its `_in` form."""
    return any(name in found.arguments or any(written(found, name + "_in")) for name in names)


def guards(found: Difference) -> list[Any]:
    values = [found.arguments.get(name, []) for name in ("onlyif", "unless")]
    return [entry for value in values for entry in (value if isinstance(value, list) else [value])]


def functions_of(found: Difference, state_id: Any) -> int:
    return max(len(data.get(state_id, {})) for data in found.tree.sls.values()) if isinstance(state_id, str) else 0


REVERSED = ["require_in", "watch_in", "onchanges_in", "onfail_in", "prereq_in", "listen_in"]
FORWARD = [name.removesuffix("_in") for name in REVERSED]
FORWARD += ["require_any", "watch_any", "onchanges_any", "onfail_any", "onfail_all"]


@listed("An `_in` requisite with a bare ID")
def bare_id_reaches_every_function(found: Difference) -> bool:
    is_shared = any(functions_of(found, item) > 1 for item in written(found, *REVERSED))
    return is_shared and (found.kind != "compile" or "recursive requisites" in str(found.brine.error))


@listed("`listen` with a bare ID")
def listen_hears_every_function(found: Difference) -> bool:
    is_shared = any(functions_of(found, item) > 1 for item in written(found, "listen"))
    return is_shared and found.kind == "order" and found.ours is not None and "listener_" in found.ours.id


@listed("An `sls:` or glob requisite that takes in the state itself")
def group_takes_in_its_holder(found: Difference) -> bool:
    takes_itself = any(item == {"sls": "app"} for item in written(found, *FORWARD, *REVERSED))
    return takes_itself and "Recursive requisites" in str(found.salt.error)


@listed("A state may both `prereq` another and be required by it")
def prereq_and_requisite(found: Difference) -> bool:
    return "Recursive requisites" in str(found.salt.error) and "'prereq'" in str(found.salt.error)


@listed("A chain of `prereq`")
def chain_of_prereq(found: Difference) -> bool:
    return "recursive requisites" in str(found.brine.error) and len(list(written(found, "prereq", "prereq_in"))) > 1


@listed("An `_in` requisite may be a glob, or name one item of `names`")
def reversed_requisite_names_an_item(found: Difference) -> bool:
    return "Cannot extend ID" in str(found.salt.error) and '"names"' in json.dumps(found.tree.sls)


@listed("One on an excluded state is dropped")
def reversed_requisite_of_excluded_state(found: Difference) -> bool:
    return "Referenced state does not exist" in str(found.salt.error) and "exclude" in found.tree.sls["app"]


@listed("`listen_in` may name a bare ID")
def bare_listen_in(found: Difference) -> bool:
    return "has no attribute 'items'" in str(found.salt.error) and str in map(type, written(found, "listen_in"))


@listed("A `listen` that names no state")
def listen_names_nothing(found: Difference) -> bool:
    return "`listen` of the state" in str(found.brine.error)


@listed("When a `prereq` state fails, its target fails")
def failed_prereq(found: Difference) -> bool:
    is_target = found.outcomes[0] == "true unchanged" and any(written(found, "prereq", "prereq_in"))
    return found.says("", "One or more requisite failed") and (is_target or found.outcomes[0] == "null pending")


@listed("With `retry`, a state reports what every attempt changed")
def every_attempt_counts(found: Difference) -> bool:
    is_retried = found.says("Attempt 1", "Attempt 1")
    return is_retried and found.outcomes[0].replace("unchanged", "changed") == found.outcomes[1]


@listed("A state that fails does not go on to react to `watch`")
def failure_does_not_react(found: Difference) -> bool:
    # `check_cmd` has the last word on the result, and hides Salt's comment.
    if found.says("check_cmd determined", "Failure!") and has(found, "watch", "watch_any"):
        return found.outcomes[0].endswith(" changed") and found.outcomes[1].endswith(" unchanged")
    return found.says("Watch statement fired", "") and found.outcomes[1] == "false unchanged"


@listed("A dry run does not run `check_cmd` for a change that is still pending")
def check_cmd_of_pending_change(found: Difference) -> bool:
    # A `prereq` tries its target dry, also in a real run.
    is_probed = has(found, "prereq") and '"check_cmd"' in json.dumps(found.tree.sls)
    if is_probed and (found.says("No changes detected", "") or found.says("One or more requisite failed", "")):
        return True
    return found.says("check_cmd determined", "") and found.outcomes[1] == "null pending"


@listed("`onfail` and `onchanges` must both hold")
def onfail_with_onchanges_and_watch(found: Difference) -> bool:
    return found.says("", "onfail requisites did not fail") and has(found, "watch", "watch_any")


@listed("A mapping without `fun`")
def guard_without_function(found: Difference) -> bool:
    return found.says("", "is a mapping without `fun`")


@listed("A guard that is neither a command nor a function")
def guard_of_another_type(found: Difference) -> bool:
    is_odd = any(isinstance(entry, bool) or entry == {} for entry in guards(found))
    return is_odd and found.kind == "outcome" and found.says("", " condition is ")


@listed("A function as a guard")
def function_guard_is_used_again(found: Difference) -> bool:
    has_function = any(isinstance(entry, dict) and "fun" in entry for entry in guards(found))
    is_repeated = found.state.id.startswith("listener_") or any(written(found, "prereq", "prereq_in"))
    return has_function and (is_repeated or "retry" in found.arguments) and found.says("", " condition is ")


@listed("`watch_any` beside `require_any`")
def watch_any_is_not_pooled(found: Difference) -> bool:
    return {"watch_any", "require_any"} <= found.arguments.keys() and found.state.function == "file.managed"


@listed("`check_cmd` of `file.managed` may be a list")
def list_as_check_cmd(found: Difference) -> bool:
    return found.state.function == "file.managed" and found.says("Unable to run command '['[", "")


@listed("Copies no requisite")
def use_copies_no_requisite(found: Difference) -> bool:
    copied = ["listen", "listen_in", "onfail_all", *(name for name in FORWARD if name.endswith("_any"))]
    return any(written(found, "use", "use_in")) and any(written(found, *copied))


@listed("`failhard` also defers listeners")
def failhard_defers_listeners(found: Difference) -> bool:
    is_listener = found.state.function.endswith("mod_watch") and found.ours is None
    return is_listener and '"failhard": true' in json.dumps(found.tree.sls) and found.brine.results[-1].result is False


@listed("`listen` may name an `sls:`")
def listen_to_a_file(found: Difference) -> bool:
    names_a_file = any(isinstance(item, dict) and "sls" in item for item in written(found, "listen", "listen_in"))
    return names_a_file and found.kind == "order"


@listed("`onfail` with several states")
def held_back_failure_counts(found: Difference) -> bool:
    has_held_back_failure = any(result.held_back and result.result is False for result in found.salt.results)
    return has_held_back_failure and found.says("onfail req did not change", "")


@listed("A `prereq` whose target would only react to `watch`")
def prereq_sees_reaction(found: Difference) -> bool:
    return (
        has(found, "prereq")
        and any(written(found, "watch", "watch_in", "watch_any"))
        and found.says("No changes detected", "")
    )


@listed("A target of `prereq` that its own requisites hold back")
def held_back_target_still_listens(found: Difference) -> bool:
    if found.kind != "order" or found.ours is None or not any(written(found, "prereq", "prereq_in")):
        return False
    return any(result.held_back and f"listener_{result.id}" == found.ours.id for result in found.salt.results)


@listed("`listen` on a state that has no reaction")
def guard_spares_a_listener(found: Difference) -> bool:
    return found.says("mod_watch' was not found", "") and found.outcomes[1] == "true unchanged"
