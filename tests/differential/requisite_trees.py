"""Trees of a few trivial states, tied together by requisites, guards, `order`, `names` and `extend`."""

from collections import defaultdict
from dataclasses import dataclass, field
from random import Random
from typing import Any

from tree import HOST, Entry, Tree

FORWARD = ["require", "watch", "onchanges", "onfail"] * 3 + ["prereq", "listen"] * 2
FORWARD += ["require_any", "watch_any", "onchanges_any", "onfail_any", "onfail_all"]
REVERSIBLE = ["require", "watch", "onchanges", "onfail", "prereq", "listen"]
FUNCTIONS = ["test.succeed_with_changes", "test.succeed_without_changes", "cmd.run", "file.managed"] * 3
FUNCTIONS += ["test.fail_with_changes", "test.fail_without_changes", "cmd.wait", "cmd.wait", "test.nop"]
CONDITIONS: list[Any] = ["true", "false", f"test -e {HOST}/there", f"test -e {HOST}/log", "exit 3"]
CONDITIONS += [{"fun": "file.file_exists", "path": f"{HOST}/there"}, {"fun": "test.echo", "args": [""]}]
CONDITIONS += [{"fun": "test.arg", "args": [], "get_return": "args"}]
ODD_CONDITIONS: list[Any] = [{}, True, False, {"path": "/"}]


@dataclass
class State:
    id: str
    sls: str
    function: str
    names: list[str]
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def module(self) -> str:
        return self.function.split(".")[0]


def make_name(random: Random, function: str, label: str) -> str:
    if function.startswith("cmd."):
        return f"echo {label} >> {HOST}/log" + ("; false" if random.random() < 0.2 else "")
    return f"{HOST}/{label}" if function == "file.managed" else f"name-{label}"


def make_guard(random: Random) -> Any:
    entries = [random.choice(ODD_CONDITIONS if random.random() < 0.04 else CONDITIONS) for _ in range(3)]
    return random.choice([entries[0], entries[:1], entries[:2], entries])


def make_state(random: Random, state_id: str, sls: str, function: str) -> State:
    count = random.choices([1, 2, 3], [8, 1.5, 0.5])[0]
    labels = [state_id + letter for letter in random.sample("xyz", count)]
    state = State(state_id, sls, function, [make_name(random, function, label) for label in labels])
    if count > 1:
        state.arguments["names"] = state.names
    elif state.module != "test" or random.random() < 0.3:
        state.arguments["name"] = state.names[0]
    else:
        state.names = [state_id]
    if state.module == "file":
        state.arguments["contents"] = "text"
    there, missing = f"{HOST}/there", f"{HOST}/missing"
    extras = [
        (0.08, "onlyif", make_guard(random)),
        (0.08, "unless", make_guard(random)),
        (0.04, "creates", random.choice([there, missing, [there], [there, missing], f"{HOST}/log", []])),
        (0.04, "check_cmd", random.choice(["true", ["false"], ["true", "false"], ["true"]])),
        (0.04, "failhard", random.random() < 0.8),
        (0.02, "retry", {"attempts": 2, "interval": 0, "until": random.random() < 0.8}),
        (0.15, "order", random.choice(["first", "last", 0, 1, 1, 2, 50, 10001, 20000, -1, -2])),
    ]
    state.arguments |= {name: value for chance, name, value in extras if random.random() < chance}
    return state


def make_reference(random: Random, holder: State, target: State, by_id: bool) -> Any:
    forms: list[Any] = [{target.module: target.id}] * 6 + [target.id] * 2
    # Salt refuses most of these, and a tree that it refuses shows little.
    is_bold = random.random() < 0.1
    if len(target.names) == 1 or not by_id or is_bold:
        forms += [{target.module: target.names[0]}] * 2
    if not by_id:
        forms += [{"id": target.id}, {target.module: f"[{target.id}]"}, target.names[-1]]
    if holder.sls != target.sls and (target.sls == "lib" or is_bold):
        forms.append({"sls": target.sls})
    return random.choice(forms)


def add_requisites(random: Random, states: list[State]) -> None:
    """Most requisites follow one hidden order, so that few trees are lost to a cycle."""
    sequence = random.sample(states, len(states))
    kinds: dict[frozenset[str], set[str]] = defaultdict(set)
    for _ in range(random.randint(1, 2 * len(states))):
        first, then = sorted(random.sample(range(len(states)), 2), reverse=random.random() < 0.01)
        kind = random.choice(FORWARD)
        holder, target = (sequence[first], sequence[then]) if kind == "prereq" else (sequence[then], sequence[first])
        between = kinds[frozenset([holder.id, target.id])]
        # Salt takes a `prereq` beside another requisite between the same states for a cycle.
        is_doubled = "prereq" in between | {kind} and between and random.random() < 0.9
        if holder.id == target.id or is_doubled:
            continue
        between.add(kind)
        if kind in REVERSIBLE and random.random() < 0.3:
            holder, target, kind = target, holder, kind + "_in"
        targets = [target]
        if kind.endswith(("_any", "_all")) or random.random() < 0.15:
            others = sequence[then + 1 :] if kind == "prereq" else sequence[:first]
            targets += [other for other in others[-1:] if other.id != holder.id and kind in FORWARD]
        by_id = kind.endswith("_in") or kind == "listen"
        holder.arguments.setdefault(kind, []).extend(make_reference(random, holder, one, by_id) for one in targets)
    if random.random() < 0.1:
        user, model = random.sample(states, 2)
        if user.module == model.module:
            user.arguments[random.choice(["use", "use_in"])] = [{model.module: model.id}]


def generate(random: Random) -> Tree:
    states: list[State] = []
    has_library = random.random() < 0.4
    for state_id in random.sample("abcdefgh", random.randint(2, 6)):
        sls = "lib" if has_library and random.random() < 0.5 else "app"
        functions = random.sample(FUNCTIONS, 2 if random.random() < 0.12 else 1)
        by_module = {function.split(".")[0]: function for function in functions}
        states += [make_state(random, state_id, sls, function) for function in by_module.values()]
    add_requisites(random, states)

    files: dict[str, dict[str, Any]] = {"app": {}}
    if any(state.sls == "lib" for state in states):
        files = {"app": {"include": ["lib"]}, "lib": {}}
    for state in states:
        arguments = [{name: value} for name, value in state.arguments.items()]
        random.shuffle(arguments)
        if state.sls == "lib" and arguments and random.random() < 0.4:
            moved = [arguments.pop() for _ in range(random.randint(1, len(arguments)))]
            # An argument that stands in both places is replaced, or appended to if it is a requisite.
            arguments += moved[:1] if random.random() < 0.3 else []
            files["app"].setdefault("extend", {}).setdefault(state.id, {})[state.module] = moved
        files[state.sls].setdefault(state.id, {})[state.function] = arguments
    if random.random() < 0.04:
        files["app"]["exclude"] = [{"id": random.choice(states).id}]
    calls = random.choice([[True, False], [True, False], [False, False], [False, True]])
    return Tree(files, {"host/there": Entry()}, calls)
