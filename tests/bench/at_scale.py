"""Brine alone, or beside the floor that its transport sets."""

import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from setting import HERE, Row, Setting, seconds
from systems import Brine, cpu_seconds, kib, private_kib, run, timed, wait_until


def await_fleet(brine: Brine, count: int) -> float:
    """Waits until all have connected to this master, and returns the command line's slowest answer meanwhile."""
    slowest = 0.0

    def all_connected() -> bool:
        nonlocal slowest
        slowest = max(slowest, timed(brine.master("jobs", "list", "--limit", "1")))
        # From the log, since listing the fleet again and again would take the cores that the handshakes need.
        since_start = (brine.home / "master.log").read_text().rpartition("listening on UDP")[2]
        return since_start.count(" connected from ") - since_start.count(" disconnected") >= count

    wait_until("the swarm", all_connected, 0.25)
    return slowest


def start_swarm(brine: Brine, count: int) -> None:
    brine.spawn("swarm", [brine.programs / "swarm", "--master", brine.address, "--count", str(count)])
    await_fleet(brine, count)


def large_fleet(setting: Setting) -> Iterator[Row]:
    count = setting.fleet
    bare = json.loads(run([setting.programs / "bare-quinn", "--count", str(count)]))
    with Brine(setting.programs, setting.folder() / "brine", setting.folder()) as brine:
        brine.start_master()
        pid = brine.daemons["master"].pid
        start_swarm(brine, count)
        pings = []
        for _ in range(5):
            time.sleep(1)
            pings.append(timed(brine.remote("*", "test.ping")))
        ping, echo = median(pings), median(bare["echoes"])
        label = f"{count:,} minions"
        yield Row(
            f"{label}: ping all, stored",
            seconds(ping),
            seconds(echo),
            f"{ping / echo:.1f}x bare",
            "1.5x",
            ping <= 1.5 * echo,
        )
        each = kib(pid, "status", "VmRSS") / count
        yield Row(f"{label}: master memory after 5 jobs", f"{each:.0f} KiB each", target="64 KiB", met=each <= 64)
        starts = [minion["phases"]["delivery"] for minion in brine.ask("jobs", "profile", "last")["minions"].values()]
        yield Row(f"{label}: first to last start", seconds((max(starts) - min(starts)) / 1000))

        time.sleep(2)
        before = cpu_seconds(pid)
        time.sleep(10)
        yield Row(f"{label}: idle master", f"{(cpu_seconds(pid) - before) * 10:.1f}% of a core")

        brine.kill("master")
        started = time.perf_counter()
        brine.start_master()
        slowest_answer = await_fleet(brine, count)
        back, floor = time.perf_counter() - started, bare["handshakes"]
        if run(brine.master("minions")).count(" online ") != count:
            raise AssertionError("not all minions are back")
        yield Row(
            f"{label}: all back after kill -9",
            seconds(back),
            seconds(floor),
            f"{back / floor:.1f}x bare",
            "2x",
            back <= 2 * floor,
        )
        yield Row(f"{label}: slowest `master jobs list` meanwhile", seconds(slowest_answer))


def largest_fleet(setting: Setting) -> Iterator[Row]:
    return large_fleet(replace(setting, fleet=50_000))


def many_results(setting: Setting) -> Iterator[Row]:
    pillar = setting.folder()
    (pillar / "top.sls").write_text("base: {'*': [site]}\n")
    (pillar / "site.sls").write_text(
        "{% for n in range(50) %}\nkey{{ n }}: {host: {{ grains.id }}, n: {{ n }}}\n{% endfor %}"
    )
    with Brine(setting.programs, setting.folder() / "brine", setting.folder(), pillar) as brine:
        brine.start_master()
        start_swarm(brine, 1000)
        took = timed([*brine.remote("*", "state.apply"), "--out", "jsonl"])
        stored = sum(len(minion["return"]) for minion in brine.ask("jobs", "show", "last")["minions"].values())
        peak = kib(brine.daemons["master"].pid, "status", "VmHWM") / 1024
        figure = f"{seconds(took)}, {stored:,} stored, {peak:.0f} MiB"
        yield Row(
            "1,000 minions x 200 results, with pillar",
            figure,
            target="all, 512 MiB",
            met=stored == 200_000 and peak < 512,
        )
        profile = median(timed(brine.master("jobs", "profile", "last")) for _ in range(setting.runs))
        yield Row("Profiling that job", seconds(profile), target="1 s", met=profile < 1)


def many_jobs(setting: Setting) -> Iterator[Row]:
    with Brine(setting.programs, setting.folder() / "brine", setting.folder()) as brine:
        brine.start_master()
        brine.join(["m"])
        sizes = []
        for jobs in (1000, 10_000):
            for _ in range(jobs):
                run(brine.remote("m", "test.echo", "x"))
            # At rest: it tidies its journals some seconds after its last job, and then gives memory back.
            samples = []
            for _ in range(30):
                time.sleep(1)
                samples.append(private_kib(brine.daemons["m"].pid) / 1024)
            sizes.append(median(samples))
        figure = f"{sizes[0]:.1f} MiB, then {sizes[1]:.1f} MiB"
        yield Row(
            "Minion memory (private) before and after 10,000 jobs",
            figure,
            target="no growth",
            met=sizes[1] < 1.05 * sizes[0],
        )


def large_tree(setting: Setting) -> Iterator[Row]:
    figures = []
    for files in (10, 10_000):
        tree, target = setting.folder(), setting.folder()
        for number in range(files):
            (tree / f"files/{number % 100}").mkdir(parents=True, exist_ok=True)
            (tree / f"files/{number % 100}/{number}").write_text(f"{number}\n" * 100)
        (tree / "copy.sls").write_text(f"{target}:\n  file.recurse:\n    - source: salt://files\n")
        with Brine(setting.programs, setting.folder() / "brine", tree) as brine:
            brine.start_master()
            link_command = [str(setting.programs / "slow-link"), brine.address, "50ms"]
            with subprocess.Popen(
                link_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
            ) as link:
                assert link.stdin and link.stdout
                brine.address = link.stdout.readline().strip()
                brine.join(["m"])
                run(brine.remote("m", "state.apply", "copy"))
                time.sleep(3)
                link.stdin.write("\n")
                before = int(link.stdout.readline())
                took = median(timed(brine.remote("m", "state.apply", "copy")) for _ in range(setting.runs))
                link.stdin.write("\n")
                sent = (int(link.stdout.readline()) - before) / setting.runs
                phases = brine.ask("jobs", "profile", "last")["minions"]["m"]["phases"]
        waiting = sum(phases[name] for name in ("delivery", "pillar", "file_transfer", "return"))
        figures.append((files, took, sent, waiting / 100))
    for files, took, sent, trips in figures:
        figure = f"{seconds(took)}, {sent / 1024:.1f} KiB sent, {trips:.1f} round trips"
        met = sent < 16_384 and trips < figures[0][3] + 1
        yield Row(f"Unchanged tree of {files:,} files at 100 ms", figure, target="no content; constant", met=met)


def prediction(setting: Setting) -> Iterator[Row]:
    example = HERE.parents[1] / "examples/slow-run"
    with Brine(setting.programs, setting.folder() / "brine", example / "states", example / "pillar") as brine:
        brine.start_master()
        brine.join(["cache1", "db1", "db2", *(f"web{number}" for number in range(1, 7))])
        run(brine.remote("*", "grains.setval", "root", str(setting.folder())))
        run(brine.remote("*", "state.apply"))
        predicted = brine.ask("jobs", "profile", "last")["what_if"]["auto_wall_ms"] / 1000
        measured = timed(brine.remote("*", "state.apply", "parallel=auto"))
    error = abs(predicted - measured) / measured
    figure = f"{seconds(predicted)} predicted, {seconds(measured)} measured"
    yield Row("`parallel=auto` on the slow-run example", figure, "", f"{error:.1%} off", "10%", error <= 0.1)
