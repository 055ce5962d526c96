"""The same work done by Brine and by its peers, in turn."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from setting import HERE, Row, Setting, ratio_row, seconds
from systems import Brine, Command, Salt, System, private_kib, run, timed, write_json


def workload(setting: Setting, states: int) -> tuple[Path, Path]:
    """A fresh tree, and the folder that it writes to."""
    folder = setting.folder()
    run([sys.executable, HERE / "workload.py", str(states), folder / "tree", folder / "target"])
    return folder / "tree", folder / "target"


@contextmanager
def guards_that_need_a_shell(states: Path) -> Iterator[None]:
    """The workload's guards only test for a file, which Brine does by itself."""
    originals = {path: path.read_text() for path in states.rglob("*.sls")}
    for path, text in originals.items():
        path.write_text(text.replace("unless: test", "unless: true && test"))
    yield
    for path, text in originals.items():
        path.write_text(text)


def contents(folder: Path) -> dict[str, object]:
    def describe(path: Path) -> object:
        return os.readlink(path) if path.is_symlink() else (path.stat().st_mode, path.is_file() and path.read_bytes())

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def require_same(results: list[dict[str, object]]) -> None:
    if not results[0] or any(result != results[0] for result in results):
        raise AssertionError("the systems did not produce the same files")


def both(setting: Setting, states: Path, pillar: Path | None = None) -> Iterator[System]:
    for kind, programs in ((Salt, setting.peer("salt")), (Brine, setting.programs)):
        with kind(programs, setting.folder() / kind.name, states, pillar) as system:
            yield system


def typical(setting: Setting, system: System, command: Command) -> float:
    return median(timed(command) for _ in range(setting.runs * (5 if system.name == "brine" else 1)))


def through_master(setting: Setting) -> Iterator[Row]:
    tree, target = workload(setting, 200)
    figures: dict[str, list[float]] = {name: [] for name in ("memory", "ping", "first", "unchanged", "shells", "ten")}
    results = []
    for system in both(setting, tree / "salt"):
        system.start_master()
        system.join(["m0"])
        time.sleep(5)
        figures["memory"].append(private_kib(system.daemons["m0"].pid))
        figures["ping"].append(typical(setting, system, system.remote("m0", "test.ping")))
        system.join([f"m{number}" for number in range(1, 10)])
        # Each of these minions has an empty cache and an empty target.
        firsts = [timed(system.remote(f"m{number}", "state.apply")) for number in range(min(setting.runs, 10))]
        figures["first"].append(median(firsts))
        figures["unchanged"].append(typical(setting, system, system.remote("m0", "state.apply")))
        with guards_that_need_a_shell(tree / "salt"):
            figures["shells"].append(typical(setting, system, system.remote("m0", "state.apply")))
        run(system.remote("*", "state.apply"))
        figures["ten"].append(typical(setting, system, system.remote("*", "state.apply")))
        results.append(contents(target))
        shutil.rmtree(target)
    require_same(results)
    yield ratio_row("`test.ping` on one minion", figures["ping"], 50)
    yield ratio_row("Unchanged 200-state highstate through the master", figures["unchanged"], 100)
    yield ratio_row("The same, first run", figures["first"], 20)
    yield ratio_row("The same, unchanged, if its 20 guards need a shell", figures["shells"], None)
    yield ratio_row("10 minions x 200 unchanged states", figures["ten"], 100)
    yield ratio_row("Idle minion memory (private)", figures["memory"], 8, lambda kib: f"{kib / 1024:.1f} MiB")


def masterless(setting: Setting) -> Iterator[Row]:
    tree, target = workload(setting, 2000)
    times, results = [], []
    for system in both(setting, tree / "salt"):
        run(system.local("state.apply"))
        times.append(typical(setting, system, system.local("state.apply")))
        results.append(contents(target))
        shutil.rmtree(target)
    require_same(results)
    yield ratio_row("Unchanged 2,000 states, masterless", times, 30)

    tree, _ = workload(setting, 20_000)
    apply = Brine(setting.programs, setting.folder() / "brine", tree / "salt").local("state.apply")
    run(apply)
    large = median(timed(apply) for _ in range(setting.runs))
    growth = large / times[1]
    yield Row("Unchanged 20,000 states, masterless", seconds(large), "", f"{growth:.1f}x 2,000", "linear", growth < 12)


def formula(setting: Setting) -> Iterator[Row]:
    nginx = setting.checkout("nginx-formula")
    if nginx is None:
        return
    pillar = setting.folder()
    (pillar / "top.sls").write_text("base: {'*': [example]}\n")
    # Salt refuses the empty requisite that this line makes.
    example = (nginx / "pillar.example").read_text().replace("        requires: {}\n", "")
    (pillar / "example.sls").write_text(example)
    times, results = [], []
    for system in both(setting, nginx, pillar):
        command = system.local("state.show_sls", "nginx", "--out", "json")
        results.append(dict.fromkeys(key for key in json.loads(run(command))["local"] if not key.startswith("__")))
        times.append(typical(setting, system, command))
    require_same(results)
    yield ratio_row("Rendering the nginx formula", times, 30)


def other_tools(setting: Setting) -> Iterator[Row]:
    tree, target = workload(setting, 200)
    programs = setting.peer("ansible-core", "mitogen", "pyinfra")
    strategies = next(programs.parent.glob("lib/*/site-packages/ansible_mitogen/plugins/strategy"))
    environment = os.environ | {"ANSIBLE_STRATEGY": "mitogen_linear", "ANSIBLE_STRATEGY_PLUGINS": str(strategies)}
    python = f"ansible_python_interpreter={programs / 'python'}"
    commands: dict[str, Command] = {
        "ansible": [programs / "ansible-playbook", "-i", "localhost,", "-c", "local", "-e", python, "playbook.yml"],
        "pyinfra": [programs / "pyinfra", "-y", "@local", "deploy.py"],
    }
    for name, command in commands.items():
        ours = Brine(setting.programs, setting.folder() / "brine", tree / "salt").local("state.apply", "--id", name)
        times, results = [], []
        for each in (command, ours):
            run(each, cwd=tree, env=environment)
            times.append(median(timed(each, cwd=tree, env=environment) for _ in range(setting.runs)))
            results.append(contents(target))
            shutil.rmtree(target)
        require_same(results)
        yield ratio_row(f"Unchanged 200 states on this host, against {name}", times, None)


def diff_of_a_fleet(setting: Setting) -> Iterator[Row]:
    """One template changes, so that every host differs, and each in a file that has its own name in it."""
    tree, _ = workload(setting, 200)
    changed = Path(shutil.copytree(tree / "salt", tree / "changed"))
    template = changed / "app007/files/c2.conf.j2"
    template.write_text(template.read_text().replace("listen =", "port ="))
    with Salt(setting.peer("salt"), setting.folder() / "salt", tree / "salt") as salt:
        salt.start_master()
        salt.join(["m0"])
        run(salt.remote("m0", "state.apply"))
        five = 5 * typical(setting, salt, salt.remote("m0", "state.apply"))
    brine = Brine(setting.programs, setting.folder() / "brine", tree / "salt")
    grains = json.loads(run(brine.local("grains.items", "--out", "json")))["local"]
    fleet = {f"host{number}": grains | {"id": f"host{number}"} for number in range(1000)}
    (tree / "fleet.json").write_text(json.dumps(fleet))
    write_json(brine.home / "master/master.yaml", brine.roots)
    command = brine.master("diff", "--grains", str(tree / "fleet.json"), "--to", str(changed), "--out", "json")
    started = time.perf_counter()
    with (tree / "diff.json").open("w") as output:
        process = subprocess.Popen(command, stdout=output)
        peak_mib = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    took = time.perf_counter() - started
    groups = json.loads((tree / "diff.json").read_text())["groups"]
    if [len(group["minions"]) for group in groups] != [len(fleet)]:
        raise AssertionError("the diff does not have all hosts in one group")
    yield ratio_row("`master diff` of 1,000 hosts x 200 states, against five unchanged highstates", [five, took], 1)
    yield Row("The same, peak memory", f"{peak_mib:.0f} MiB", "", "", "1 GiB", peak_mib < 1024)
