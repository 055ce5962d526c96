"""The same unchanged run over SSH by Brine, by salt-ssh and by Ansible, to a real sshd in a throwaway host."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from against_peers import workload
from hosts import TESTHOST, booted, can_boot
from setting import Row, Setting, ratio_row
from systems import Command, run, timed, write_json

SSHD = """apt-get -qq install --no-install-recommends openssh-server openssh-client
    mkdir -p /root/.ssh; ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/bench
    cp /root/.ssh/bench.pub /root/.ssh/authorized_keys
    true >/root/.bashrc; systemctl restart ssh; ssh-keyscan 127.0.0.1 >/root/.ssh/known_hosts"""
KEY = "/root/.ssh/bench"
LISTING = "cd $0/* && find . -printf '%p %m\\n' | sort && cat */c*.conf | wc -l && cd / && rm -r $0"


def commands(setting: Setting, tree: Path) -> dict[str, Command]:
    home = setting.folder()
    roots = {"file_roots": {"base": [str(tree / "salt")]}, "pillar_roots": {"base": [str(home / "none")]}}
    write_json(home / "roster", {"host": {"host": "127.0.0.1", "user": "root", "priv": KEY}})
    write_json(home / "master.yaml", roots | {"data_dir": "data"})
    options = {"enable_fqdns_grains": False}
    write_json(home / "master", roots | options | {"root_dir": str(home / "salt"), "ssh_minion_opts": options})
    # The host cannot see the programs where they are, if that is below /tmp.
    programs = setting.folder()
    for name in ("master", "minion"):
        shutil.copy(setting.programs / name, programs)
    ansible = setting.peer("ansible-core") / "ansible-playbook"
    login = ["-i", "127.0.0.1,", "--private-key", KEY, "-e", "ansible_python_interpreter=/usr/bin/python3"]
    return {
        "Brine": [programs / "master", "-c", home, "ssh", "host", "state.apply"],
        "salt-ssh": [setting.peer("salt") / "salt-ssh", "-c", home, "host", "state.apply"],
        "Ansible with pipelining": ["env", "ANSIBLE_PIPELINING=1", ansible, *login, tree / "playbook.yml"],
    }


def unchanged_run(setting: Setting) -> Iterator[Row]:
    if not can_boot("SSH"):
        return
    tree, target = workload(setting, 200)
    tools = commands(setting, tree)
    with booted() as host:
        inside = [str(TESTHOST), "exec", host.name]
        host.fetch("--no-install-recommends", "openssh-server", "openssh-client")
        host.shell(SSHD)
        entering = median(timed([*inside, "true"]) for _ in range(5))
        login = median(timed([*inside, "ssh", "-i", KEY, "127.0.0.1", "true"]) for _ in range(9)) - entering
        times, results = {}, set()
        for tool, command in tools.items():
            run([*inside, *command])
            runs = setting.runs * (5 if tool == "Brine" else 1)
            times[tool] = median(timed([*inside, *command]) for _ in range(runs)) - entering
            results.add(run([*inside, "sh", "-c", LISTING, target]))
    if len(results) != 1:
        raise AssertionError("the systems did not produce the same files")
    ours = times.pop("Brine")
    for tool, theirs in times.items():
        yield ratio_row(f"Unchanged 200 states over SSH, against {tool}", [theirs, ours], 20)
    yield Row(
        "The same, against `ssh HOST true`",
        f"{ours * 1000:.0f} ms",
        f"{login * 1000:.0f} ms",
        f"{ours / login:.1f} times",
    )
