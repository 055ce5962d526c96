"""How long an event takes to start a job and an edit to be put right, and what watching costs."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from against_peers import both
from setting import Row, Setting, ratio_row, seconds
from systems import Brine, System, cpu_seconds, private_kib, run, wait_until

WATCHED_STATES = 2000
IDLE_SECONDS = 30


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def time_until(what: str, act: Callable[[], object], holds: Callable[[], bool]) -> float:
    started = time.perf_counter()
    act()
    wait_until(what, holds, 0.001)
    return time.perf_counter() - started


def ends_with(file: Path, text: str) -> bool:
    return file.exists() and file.read_text().endswith(text)


def managed(files: list[Path]) -> str:
    return "".join(f"{file}:\n  file.managed:\n    - contents: right\n" for file in files)


def edits(system: System, files: list[Path]) -> float:
    """Each file is edited once, at another moment of Salt's loop of one second."""
    times = []
    for number, file in enumerate(files):
        time.sleep(2 + number / len(files))
        times.append(
            time_until(
                f"{system.name} to repair",
                partial(file.write_text, "wrong\n"),
                partial(ends_with, file, "right\n"),
            )
        )
    return median(times)


def events(system: System, host: Path, runs: int) -> float:
    """From the moment at which a job sends the event until the reaction's command runs, by the host's clock."""
    times = []
    for number in range(runs):
        run(system.remote("m0", "state.sls", "send", f"pillar={{n: {number}}}"))
        done = host / f"reacted{number}"
        wait_until("a reaction", partial(ends_with, done, "\n"))
        times.append(float(done.read_text()) - float((host / f"sent{number}").read_text()))
        time.sleep(1)
    return median(times)


def reactions(setting: Setting) -> Iterator[Row]:
    host, runs = setting.folder(), setting.runs * 3
    files = [host / f"conf{number}" for number in range(runs)]
    states = write(
        setting.folder(),
        {
            "top.sls": "base: {'*': [conf]}\n",
            "conf.sls": managed(files),
            "send.sls": "{% do salt['cmd.shell']('date +%s.%N > "
            + str(host)
            + "/sent%d'.replace('%d', pillar.n | string)) %}\n"
            "{% do salt['event.send']('bench/event', {'n': pillar.n}) %}\nsent: test.nop\n",
            "on_event.sls": "a:\n  local.cmd.run:\n    - tgt: {{ data['id'] }}\n    - arg:\n"
            f"      - date +%s.%N > {host}/reacted{{{{ data['data']['n'] }}}}\n",
            "on_edit.sls": "a:\n  local.state.sls:\n    - tgt: {{ data['id'] }}\n    - arg: [conf]\n",
        },
    )
    watched = {str(file): {"mask": ["modify"]} for file in files}
    beacon = {"beacons": {"inotify": [{"files": watched}, {"disable_during_state_run": True}]}}
    rules = [{"bench/event": ["salt://on_event.sls"]}, {"salt/beacon/*/inotify/*": ["salt://on_edit.sls"]}]
    to_job, to_repair = [], []
    # Salt's inotify beacon needs this package.
    run([setting.peer("salt") / "pip", "install", "pyinotify", "pyasyncore"])
    for system in both(setting, states):
        for old in host.iterdir():
            old.unlink()
        write(host, {file.name: "right\n" for file in files})
        system.master_settings, system.minion_settings = {"reactor": rules}, beacon
        system.start_master()
        system.join(["m0"])
        run(system.remote("m0", "state.sls", "conf"))
        to_job.append(events(system, host, runs))
        to_repair.append(edits(system, files))
    with Brine(setting.programs, setting.folder() / "drift", states) as brine:
        brine.minion_settings = {"drift": "repair"}
        brine.start_master()
        brine.join(["m0"])
        run(brine.remote("m0", "state.apply"))
        repaired = edits(brine, files)
    yield ratio_row("Event to job", to_job, 10)
    yield ratio_row("Edit to repair, by beacon and reactor", to_repair, 10)
    yield ratio_row("Edit to repair, by `drift: repair`", [to_repair[0], repaired], 10)


def watching(setting: Setting) -> Iterator[Row]:
    host = setting.folder()
    files = [host / f"folder{number // 20}" / f"conf{number}" for number in range(WATCHED_STATES)]
    write(host, {str(file.relative_to(host)): "right\n" for file in files})
    states = write(setting.folder(), {"top.sls": "base: {'*': [conf]}\n", "conf.sls": managed(files)})
    memory, processor = [], []
    for mode in ("off", "report"):
        with Brine(setting.programs, setting.folder() / mode, states) as brine:
            brine.minion_settings = {"drift": mode}
            brine.start_master()
            brine.join(["m0"])
            for _ in range(3):
                run(brine.remote("m0", "state.apply"))
            time.sleep(5)
            pid = brine.daemons["m0"].pid
            before = cpu_seconds(pid)
            time.sleep(IDLE_SECONDS)
            memory.append(private_kib(pid))
            processor.append(cpu_seconds(pid) - before)
            if mode == "report":
                told = time_until(
                    "the report",
                    lambda: files[0].write_text("wrong\n"),
                    lambda: bool(brine.ask("minions")["m0"]["drift"]),
                )
    what = f"Watching {WATCHED_STATES:,} states"
    added = (memory[1] - memory[0]) / 1024
    yield Row(f"{what}: memory", f"{added:.1f} MiB", target="under 5 MiB", met=added < 5)
    used = f"{processor[1]:.2f} s ({processor[0]:.2f} s with `drift: off`)"
    # The kernel counts in hundredths of a second.
    yield Row(
        f"{what}: processor time in {IDLE_SECONDS} s", used, target="none", met=processor[1] - processor[0] < 0.015
    )
    yield Row(f"{what}: edit to `master minions`", seconds(told), target="1 s", met=told < 1)
