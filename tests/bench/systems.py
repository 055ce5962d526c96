"""Brine and Salt as things to start, command and stop, each in a folder of its own on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

Command = Sequence[str | Path]
PATIENCE_SECONDS = 900


def run(command: Command, **options: Any) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited with {done.returncode}\n{done.stdout[-1500:]}\n{done.stderr[-1500:]}")
    return str(done.stdout)


def timed(command: Command, **options: Any) -> float:
    """The seconds that a whole process takes."""
    started = time.perf_counter()
    run(command, **options)
    return time.perf_counter() - started


def wait_until(what: str, holds: Callable[[], bool], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except RuntimeError:
            pass
        time.sleep(pause)
    raise TimeoutError(f"gave up waiting for {what}")


def free_port(kind: socket.SocketKind) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def write_json(path: Path, data: dict[str, Any]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))
    return path.parent


def kib(pid: int, file: str, field: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def private_kib(pid: int) -> int:
    """What a process and its descendants have written: memory that no file backs, so the kernel cannot drop it."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return kib(pid, "smaps_rollup", "Pss_Anon") + sum(private_kib(int(child)) for child in children)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class System:
    """A master with minions. Leaving the `with` block ends every process that it started."""

    name: str

    def __init__(self, programs: Path, home: Path, states: Path, pillar: Path | None = None) -> None:
        self.programs, self.home = programs, home
        self.roots = {"file_roots": {"base": [str(states)]}, "pillar_roots": {"base": [str(pillar or home / "none")]}}
        self.master_settings: dict[str, Any] = {}
        self.minion_settings: dict[str, Any] = {}
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        home.mkdir(parents=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.daemons):
            self.kill(name)

    def spawn(self, name: str, command: Command) -> None:
        with (self.home / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self, name: str) -> None:
        daemon = self.daemons.pop(name)
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()

    def join(self, minions: Sequence[str]) -> None:
        for minion in minions:
            self.start_minion(minion)
        ping = [*self.remote(",".join(minions), "test.ping"), "-L"]
        wait_until(f"{self.name}'s minions", lambda: run(ping).count("True") == len(minions))

    def start_master(self) -> None:
        raise NotImplementedError

    def start_minion(self, minion: str) -> None:
        raise NotImplementedError

    def remote(self, target: str, *call: str) -> Command:
        raise NotImplementedError

    def local(self, *call: str) -> Command:
        raise NotImplementedError


class Brine(System):
    name = "brine"
    address = ""
    store = ""

    def master(self, *arguments: str) -> Command:
        return [self.programs / "master", "-c", self.home / "master", *arguments]

    def ask(self, *arguments: str) -> Any:
        return json.loads(run(self.master(*arguments, "--out", "json")))

    def start_master(self) -> None:
        self.address = self.address or f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
        interface, port = self.address.split(":")
        settings = {"interface": interface, "port": int(port), "data_dir": "data", "auto_accept": True}
        store = {"store": self.store} if self.store else {}
        write_json(self.home / "master/master.yaml", settings | self.roots | store | self.master_settings)
        self.spawn("master", self.master("serve"))
        wait_until("the master", lambda: bool(run(self.master("jobs", "list", "--limit", "0"))), 0.01)

    def start_minion(self, minion: str) -> None:
        settings = {"id": minion, "master": self.address, "data_dir": "data"} | self.minion_settings
        folder = write_json(self.home / minion / "minion.yaml", settings)
        self.spawn(minion, [self.programs / "minion", "-c", folder, "serve"])

    def remote(self, target: str, *call: str) -> Command:
        return self.master("run", target, *call)

    def local(self, *call: str) -> Command:
        folder = write_json(self.home / "local/minion.yaml", {"id": "local", "data_dir": "data"} | self.roots)
        return [self.programs / "minion", "-c", folder, "call", "--local", *call]


class Salt(System):
    """With its defaults, but for one grain whose lookups can only time out on loopback."""

    name = "salt"
    ports: tuple[int, int]

    def configure(self, name: str, file: str, settings: dict[str, Any]) -> Path:
        common = {"root_dir": str(self.home / name / "root"), "user": run(["id", "-un"]).strip()}
        return write_json(self.home / name / file, common | {"enable_fqdns_grains": False} | settings)

    def start_master(self) -> None:
        self.ports = (free_port(socket.SOCK_STREAM), free_port(socket.SOCK_STREAM))
        network = {"interface": "127.0.0.1", "publish_port": self.ports[0], "ret_port": self.ports[1]}
        folder = self.configure("master", "master", network | {"auto_accept": True} | self.roots | self.master_settings)
        self.spawn("master", [self.programs / "salt-master", "-c", folder])

    def start_minion(self, minion: str) -> None:
        settings = {"id": minion, "master": "127.0.0.1", "master_port": self.ports[1]}
        folder = self.configure(minion, "minion", settings | self.minion_settings)
        self.spawn(minion, [self.programs / "salt-minion", "-c", folder])

    def remote(self, target: str, *call: str) -> Command:
        patience = "2" if call == ("test.ping",) else str(PATIENCE_SECONDS)
        return [self.programs / "salt", "-c", self.home / "master", "-t", patience, target, *call]

    def local(self, *call: str) -> Command:
        folder = self.configure("local", "minion", {"id": "local", "file_client": "local"} | self.roots)
        return [self.programs / "salt-call", "-c", folder, "--local", "--retcode-passthrough", *call]
