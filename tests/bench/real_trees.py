"""Public trees, real packages and real services, on throwaway hosts."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from against_peers import both
from hosts import booted, can_boot, for_a_host
from setting import HERE, Row, Setting, floor_row, ratio_row
from systems import Command, run

SMALL_PACKAGES = ["tree", "htop", "iotop", "ncdu", "pv", "socat", "whois", "mtr-tiny", "ethtool", "screen"]
DEPLOY_PACKAGES = (
    "git python3-apt debconf-utils curl htop iotop man-db psmisc ripgrep tmux unzip vim postfix mailutils cron gnupg "
    "apt-transport-https fail2ban iptables-persistent rsyslog logrotate openssh-server locales systemd-timesyncd"
)


def compare_formulas(setting: Setting, mode: str) -> Path:
    """Returns the folder with the script's results."""
    programs = [setting.programs / "minion", setting.peer("salt") / "salt-call"]
    return Path(run([HERE.parent / "compare-formulas.sh", *programs, str(setting.sources), mode]).split()[-1])


def states_of(output: str) -> list[dict[str, Any]]:
    """Empty if the run did not compile."""
    return [state for states in json.loads(output).values() if isinstance(states, dict) for state in states.values()]


def formulas(setting: Setting) -> Iterator[Row]:
    if not (setting.checkout("users-formula") and can_boot("the formulas")):
        return
    results = compare_formulas(setting, "system")
    if (results / "reference.1").read_text() != (results / "brine.1").read_text():
        raise AssertionError(f"the first runs differ: see {results}")

    def total(engine: str, number: int, leaving_out: str = "") -> float:
        files = [
            path for path in results.glob(f"{engine}.*.{number}.seconds") if path.name.split(".")[1] != leaving_out
        ]
        states = [state for path in files for state in states_of(path.with_suffix(".json").read_text())]
        # Its time is a matter of luck.
        dhparam = sum(float(state["duration"]) for state in states if state["name"].startswith("openssl dhparam"))
        return sum(float(path.read_text()) for path in files) - dhparam / 1000

    engines = ("reference", "brine")
    yield ratio_row("Seven formulas, first run, less `openssl dhparam`", [total(it, 1) for it in engines], 2)
    yield ratio_row("The same, unchanged", [total(it, 2) for it in engines], None)
    yield ratio_row("The same, without openssh, which refreshes apt", [total(it, 2, "openssh") for it in engines], 50)
    shutil.rmtree(results)

    results = compare_formulas(setting, "together")
    if {state["result"] for state in states_of(next(results.glob("brine.*.json")).read_text())} != {True}:
        raise AssertionError(f"a state failed: see {results}")
    brine, apt = (float(next(results.glob(name)).read_text()) for name in ("brine.*.seconds", "apt.seconds"))
    yield floor_row("Six of them in one first run with `state_aggregate`, and one `apt-get`", brine, apt, 1.3)
    shutil.rmtree(results)


def deploy(setting: Setting) -> Iterator[Row]:
    """The states that open-contracting/deploy gives every host. Swap is left out, since the kernel is shared."""
    source = setting.checkout("deploy")
    if not (source and can_boot("open-contracting/deploy")):
        return
    states, pillar = (Path(shutil.copytree(source / name, setting.folder() / name)) for name in ("salt", "pillar"))
    (pillar / "top.sls").write_text("base: {'*': [common, private]}\n")
    (pillar / "private.sls").write_text("network: {host_id: bench, ipv4: 192.0.2.1}\nsmtp: {relay: False}\n")
    files = [word for word in (states / "top.sls").read_text().split() if word.split(".")[0] == "core"]
    files.remove("core.swap")
    systems = [system.local("--out", "json", "state.apply") for system in both(for_a_host(setting), states, pillar)]
    with booted() as host:
        host.fetch(*DEPLOY_PACKAGES.split())
        host.shell("apt-get -qq install --no-install-recommends cron rsyslog logrotate locales")

        def apply(command: Command, names: list[str]) -> list[dict[str, Any]]:
            return states_of(host.timed([*command, ",".join(names)], may_fail=True)[1])

        def row(what: str, names: list[str], target: int) -> Row:
            ran = [apply(command, names) for command in systems]
            if not all(ran):
                raise AssertionError(f"{names} did not compile")
            failed = [sum(not state["result"] for state in own) for own in ran]
            times = [host.typical([*command, ",".join(names)], setting.runs, may_fail=True) for command in systems]
            label = f"{len(ran[1])} states of open-contracting/deploy, {what} ({failed[1]} fail, {failed[0]} in Salt)"
            return ratio_row(label, times, target)

        for _ in range(2):
            apply(systems[1], files)
        results = [state for command in systems for state in apply(command, files)]
        restless = {state.get("__sls__") for state in results if state["changes"] or not state["result"]}
        # A file that includes one of those is left out as well, and so is one that needs another to compile.
        alone = {name: {state["__sls__"] for state in apply(systems[1], [name])} for name in files}
        calm = [name for name, included in alone.items() if included and not included & restless]
        yield row("unchanged", calm, 60)
        yield row("run again", files, 25)


def other_tools(
    setting: Setting, folder: Path, tasks: list[dict[str, Any]], operations: list[str]
) -> dict[str, Command]:
    """The commands with which Ansible does these tasks, and pyinfra these operations, on the host itself."""
    (folder / "playbook.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    (folder / "deploy.py").write_text("\n".join(["from pyinfra.operations import apt, files, systemd", *operations]))
    programs = setting.peer("ansible-core", "mitogen", "pyinfra")
    local = ["-i", "localhost,", "-c", "local", "-e", "ansible_python_interpreter=/usr/bin/python3"]
    return {
        "Ansible": [programs / "ansible-playbook", *local, folder / "playbook.yml"],
        "pyinfra": [programs / "pyinfra", "-y", "@local", folder / "deploy.py"],
    }


def new_packages(setting: Setting) -> Iterator[Row]:
    if not can_boot("new packages"):
        return
    tree = setting.folder()
    (tree / "tools.sls").write_text(f"tools:\n  pkg.installed: [refresh: False, names: {SMALL_PACKAGES}]\n")
    commands = [system.local("state.apply", "tools") for system in both(for_a_host(setting), tree)]
    tasks = [{"apt": {"name": name}} for name in SMALL_PACKAGES]
    peers = other_tools(setting, tree, tasks, [f"apt.packages([{name!r}])" for name in SMALL_PACKAGES])
    times = []
    for command in [*commands, ["apt-get", "-qq", "install", *SMALL_PACKAGES], *peers.values()]:
        with booted() as host:
            host.fetch("python3-apt")
            host.shell("apt-get -qq install python3-apt")
            host.shell(f"apt-get -qq purge {' '.join(SMALL_PACKAGES)}")
            host.fetch(*SMALL_PACKAGES)
            times.append(host.timed(command)[0])
            host.shell(f"dpkg --status {' '.join(SMALL_PACKAGES)}")
    yield ratio_row("Ten neighbouring `pkg.installed`, first run", times[:2], None)
    yield floor_row("The same, and one `apt-get`", times[1], times[2], None)
    for name, theirs in zip(peers, times[3:], strict=True):
        yield ratio_row(f"The same, against {name}", [theirs, times[1]], None)


def packages_and_services(setting: Setting) -> Iterator[Row]:
    if not can_boot("packages and services"):
        return
    tree, units = setting.folder(), [f"idle{number}" for number in range(20)]
    installed = run(["dpkg-query", "-Wf", "${db:Status-Abbrev}${Package}\n"]).splitlines()
    packages = [line.split()[1] for line in installed if line.startswith("ii")][:50]
    states = [f"{name}: pkg.installed\n" for name in packages] + [f"{unit}: service.running\n" for unit in units]
    (tree / "host.sls").write_text("".join(states))
    tasks: list[dict[str, object]] = [{"apt": {"name": name}} for name in packages]
    tasks += [{"systemd": {"name": unit, "state": "started"}} for unit in units]
    operations = [f"apt.packages([{name!r}])" for name in packages] + [f"systemd.service({unit!r})" for unit in units]
    peers = other_tools(setting, tree, tasks, operations)
    salt, brine = (system.local("state.apply", "host") for system in both(for_a_host(setting), tree))
    with booted() as host:
        host.fetch("python3-apt")
        unit = r"printf '[Service]\nExecStart=/bin/sleep infinity\n' >/etc/systemd/system/$unit.service"
        host.shell(f"apt-get -qq install python3-apt; for unit in {' '.join(units)}; do {unit}; done")
        for command in (salt, brine):
            host.timed(command)
        ours = host.typical(brine, 5 * setting.runs)
        label = "Unchanged 50 `pkg.installed` and 20 `service.running`"
        yield ratio_row(label, [host.typical(salt, setting.runs), ours], 100)
        floor = host.typical(["systemctl", "show", "--property=ActiveState", *units], 5 * setting.runs)
        yield floor_row("The same, and one `systemctl show` of those units", ours, floor, None)
        for name, command in peers.items():
            yield ratio_row(f"The same, against {name}", [host.timed(command)[0], ours], None)
