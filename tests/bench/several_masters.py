"""A fleet over two masters on PostgreSQL, beside the same fleet on one master with SQLite."""

import os
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from setting import Row, Setting, seconds
from systems import Brine, free_port, run, timed, wait_until

FAILOVER_TARGET = 15


@contextmanager
def postgres(setting: Setting) -> Iterator[str]:
    """The URL of a new server on loopback, with PostgreSQL's default settings."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    pg_ctl, folder, port = found[-1] if found else "pg_ctl", setting.folder(), free_port(socket.SOCK_STREAM)
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        setting.scratch.chmod(0o711)
        shutil.chown(folder, user)

    def control(*arguments: str) -> None:
        run([pg_ctl, "--pgdata=data", *arguments], cwd=folder, user=user)

    control("initdb", "-o", "--auth=trust --username=brine")
    control("start", "--wait", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
    try:
        yield f"postgres://brine@127.0.0.1:{port}/postgres"
    finally:
        control("stop", "--mode=immediate")


@contextmanager
def two_masters(setting: Setting) -> Iterator[tuple[Brine, Brine]]:
    states = setting.folder()
    with (
        postgres(setting) as url,
        Brine(setting.programs, setting.folder() / "brine", states) as first,
        Brine(setting.programs, setting.folder() / "brine", states) as second,
    ):
        first.store = second.store = url
        first.start_master()
        shutil.copytree(first.home / "master/data/pki", second.home / "master/data/pki")
        second.start_master()
        yield first, second


def await_minions(master: Brine, count: int, at_it: bool = False) -> None:
    def connected() -> int:
        # From the log, since asking again and again would take the cores that the handshakes need.
        log = (master.home / "master.log").read_text()
        return log.count(" connected from ") - log.count(" disconnected")

    def anywhere() -> int:
        return sum(int(known["minions"]) for known in master.ask("masters"))

    wait_until("the swarm", lambda: (connected() if at_it else anywhere()) >= count, 0.1 if at_it else 1)


def start_swarm(masters: Sequence[Brine], count: int, states: int = 20) -> None:
    addresses = [f"--master={master.address}" for master in masters]
    masters[0].spawn("swarm", [masters[0].programs / "swarm", *addresses, f"--count={count}", f"--states={states}"])
    await_minions(masters[0], count)


def work(master: Brine, count: int) -> list[float]:
    """The seconds of a ping and of a state run, each until all is stored."""
    figures = []
    for call, runs in (("test.ping", 5), ("state.apply", 3)):
        times = []
        for _ in range(runs):
            time.sleep(2)
            times.append(timed([*master.remote("*", call), "--out", "jsonl"]))
        if master.ask("jobs", "list", "--limit", "1")[0]["statuses"] != {"succeeded": count}:
            raise AssertionError(f"not all results of {call} are stored")
        figures.append(median(times))
    return figures


def fail_over(doomed: Brine, survivor: Brine, count: int) -> tuple[float, int]:
    """Kills a master, and returns the seconds until all its minions are at the other, and how many those were."""
    moved = next(int(known["minions"]) for known in doomed.ask("masters") if known["this"])
    started = time.perf_counter()
    doomed.kill("master")
    await_minions(survivor, count, at_it=True)
    took = time.perf_counter() - started
    if run(survivor.remote("*", "test.ping")).count("True") != count:
        raise AssertionError("not all minions answer")
    return took, moved


def take_over(doomed: Brine, survivor: Brine) -> float:
    """The seconds from a master's death until its rollout, whose next turn comes at that moment, has ended."""
    rollout = ["run", "sim0000[01]", "test.ping", "--batch", "1", "--batch-wait", "1s", "--async"]
    jid = doomed.ask(*rollout)["jid"]
    started = time.perf_counter()
    doomed.kill("master")
    run(survivor.master("jobs", "wait", jid))
    return time.perf_counter() - started


def beside_one(setting: Setting) -> Iterator[Row]:
    count, label = setting.fleet, f"{setting.fleet:,} minions"
    with Brine(setting.programs, setting.folder() / "brine", setting.folder()) as alone:
        alone.start_master()
        start_swarm([alone], count)
        on_sqlite = work(alone, count)
    with two_masters(setting) as (first, second):
        start_swarm([first, second], count)
        for what, shared, own in zip(("ping all", "20 state results each"), work(first, count), on_sqlite, strict=True):
            yield Row(f"{label}: {what}, stored", seconds(shared), seconds(own), f"{shared / own:.1f}x one master")
        took, moved = fail_over(second, first, count)
        measure = f"{label}: the {moved:,} of a killed master are all at the other"
        yield Row(measure, seconds(took), target=f"{FAILOVER_TARGET} s", met=took < FAILOVER_TARGET)
    with two_masters(setting) as (first, second):
        start_swarm([first, second], 100)
        took = take_over(second, first)
        measure = "100 minions: a killed master's rollout goes on"
        yield Row(measure, seconds(took), target=f"{FAILOVER_TARGET} s", met=took < FAILOVER_TARGET)
