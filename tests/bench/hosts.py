"""Throwaway hosts, and the time that a command takes on one."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from setting import HERE, Setting
from systems import Command, run

TESTHOST = HERE.parent / "testhost.sh"


@dataclass
class Host:
    name: str

    def shell(self, script: str) -> str:
        return run([TESTHOST, "exec", self.name, "bash", "-ec", script])

    def fetch(self, *packages: str) -> None:
        run([TESTHOST, "fetch", self.name, *packages])

    def timed(self, command: Command, may_fail: bool = False) -> tuple[float, str]:
        """The seconds and the output. The clock is read inside, since entering takes longer than a quick run."""
        ending = "|| true" if may_fail else ""
        script = f'started=$EPOCHREALTIME; "$@" >/run/output {ending}; echo $started $EPOCHREALTIME; cat /run/output'
        times, _, output = run([TESTHOST, "exec", self.name, "bash", "-ec", script, "bash", *command]).partition("\n")
        started, ended = map(float, times.split())
        return ended - started, output

    def typical(self, command: Command, runs: int, may_fail: bool = False) -> float:
        return median(self.timed(command, may_fail)[0] for _ in range(runs))


def can_boot(what: str) -> bool:
    if os.geteuid() != 0:
        print(f"Skipping {what}: a throwaway host needs root.", file=sys.stderr)
    return os.geteuid() == 0


def for_a_host(setting: Setting) -> Setting:
    """A host sees this machine's files as they are when it starts, but has a /tmp of its own."""
    return replace(setting, programs=Path(shutil.copy(setting.programs / "minion", setting.folder())).parent)


@contextmanager
def booted() -> Iterator[Host]:
    host = Host(f"bench{os.getpid()}")
    run([TESTHOST, "up", host.name])
    try:
        host.shell("echo 'Acquire::Retries \"0\";' >/etc/apt/apt.conf.d/99offline")
        yield host
    finally:
        run([TESTHOST, "down", host.name])
