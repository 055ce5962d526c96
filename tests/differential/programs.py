"""Runs a tree under Brine and under Salt, and records what each call did."""

import importlib
import json
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tree import Entry, Tree, call_words, read_folder

TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Result:
    id: str
    name: str
    function: str
    result: bool | None
    changed: bool
    comment: str
    # Its requisites kept it from running. Only Salt says so.
    held_back: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        return self.id, self.name, self.function

    @property
    def outcome(self) -> str:
        if self.result is None:
            return "null pending"
        return f"{json.dumps(self.result)} {'changed' if self.changed else 'unchanged'}"


@dataclass
class Call:
    dry: bool
    # In the order of the run.
    results: list[Result]
    # Why the tree did not run at all.
    error: str | None
    before: dict[str, Entry]
    after: dict[str, Entry]

    def as_expected(self) -> str:
        """Its part of a case's `expected` section."""
        failed = self.error is not None or any(result.result is False for result in self.results)
        lines = [f"$ {' '.join(call_words(self.dry))}", f"exit: {'non-zero' if failed else 0}"]
        lines += ["error"] if self.error is not None else []
        lines += [f"state: {result.id} {result.function} {result.outcome}" for result in self.results]
        for name, entry in self.after.items():
            details = {
                "link": f"-> {entry.content.decode('latin-1')}",
                "dir": f"{entry.mode:04o}",
                "file": f"{entry.mode:04o} {repr(entry.content)[1:]}",
            }
            lines.append(f"{entry.kind}: {name} {details[entry.kind]}")
        return "\n".join(lines) + "\n"


def read_results(returned: dict[str, Any]) -> list[Result]:
    results = []
    for key, state in sorted(returned.items(), key=lambda item: item[1].get("__run_num__", 0)):
        module, state_id, name, function = key.split("_|-")
        outcome = state["result"], bool(state["changes"]), str(state.get("comment"))
        results.append(Result(state_id, name, f"{module}.{function}", *outcome, state.get("__state_ran__") is False))
    return results


class Program:
    def __init__(self, root: Path, config_name: str, settings: dict[str, Any]) -> None:
        self.root, self.home = root, root / f"home-of-{config_name}"
        self.home.mkdir(exist_ok=True)
        shared = {
            "id": "web1.example.com",
            "file_roots": {"base": [str(root / "states")]},
            "pillar_roots": {"base": [str(root / "pillar")]},
            "grains": {"host_dir": str(root / "host"), "shell": "/bin/sh"},
        }
        (self.home / config_name).write_text(json.dumps(shared | settings))

    def apply(self, dry: bool) -> Any:
        """What `state.apply app` returns."""
        raise NotImplementedError

    def forget(self) -> None:
        """Removes what an earlier tree left in the program's own folders."""
        shutil.rmtree(self.root / "data", ignore_errors=True)

    def run(self, tree: Tree) -> list[Call]:
        self.forget()
        tree.lay(self.root)
        calls, before = [], read_folder(self.root / "host")
        for dry in tree.calls:
            returned = self.apply(dry)
            after, ran = read_folder(self.root / "host"), isinstance(returned, dict)
            calls.append(
                Call(dry, read_results(returned) if ran else [], None if ran else str(returned), before, after)
            )
            before = after
        return calls

    def output_of(self, command: list[str], dry: bool) -> Any:
        done = subprocess.run(
            [*command, "-c", str(self.home), "--local", "--out", "json", *call_words(dry)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
        if done.returncode not in (0, 1, 2):
            raise RuntimeError(f"{command[0]} crashed: {done.stderr.decode(errors='replace')}")
        return json.loads(done.stdout)["local"] if done.stdout.strip() else done.stderr.decode(errors="replace")


class Brine(Program):
    def __init__(self, root: Path, minion: Path) -> None:
        super().__init__(root, "minion.yaml", {"data_dir": str(root / "data")})
        self.minion = minion

    def apply(self, dry: bool) -> Any:
        return self.output_of([str(self.minion), "call"], dry)


class SaltCall(Program):
    """The `salt-call` beside this Python."""

    def __init__(self, root: Path) -> None:
        settings = {"root_dir": str(root / "data"), "file_client": "local", "enable_fqdns_grains": False}
        super().__init__(root, "minion", settings | {"fileserver_list_cache_time": 0})

    def apply(self, dry: bool) -> Any:
        return self.output_of([str(Path(sys.executable).with_name("salt-call")), "-l", "quiet"], dry)


class LoadedSalt(SaltCall):
    """Salt's state system, loaded once and forked for each call, which is some fifty times quicker than `salt-call`."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        logging.disable(logging.CRITICAL)
        options = dict(importlib.import_module("salt.config").minion_config(str(self.home / "minion")).items())
        options["grains"] = importlib.import_module("salt.loader").grains(options)
        self.cache = Path(options["cachedir"])
        self.forget()
        self.systems = {}
        for dry in (False, True):
            system = importlib.import_module("salt.state").HighState(options | {"test": dry, "saltenv": "base"})
            for loader in (system.state.states, system.state.functions, system.state.serializers):
                len(loader)  # loads every module
            self.systems[dry] = system

    def forget(self) -> None:
        super().forget()
        self.cache.mkdir(parents=True)

    def apply(self, dry: bool) -> Any:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                with open(writing, "w") as pipe:
                    json.dump(self.apply_here(dry), pipe, default=str)
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading) as pipe:
            returned = json.load(pipe)
        os.waitpid(child, 0)
        return returned

    def apply_here(self, dry: bool) -> Any:
        system = self.systems[dry]
        system.push_active()
        try:
            high, errors = system.render_highstate({"base": ["app"]})
            return errors or system.state.call_high(high)
        except Exception as error:
            return f"Salt raised {error!r}"
