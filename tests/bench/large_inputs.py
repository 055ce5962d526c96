"""Trees, files and pillars that are large, each beside its floor or its peer."""

import json
import os
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from against_peers import both, typical
from real_trees import other_tools
from setting import Row, Setting, floor_row, ratio_row, seconds
from systems import Brine, run, timed

MIB = 1 << 20


def small_tree(setting: Setting) -> Path:
    tree, target = setting.folder(), setting.folder()
    (tree / "app").mkdir()
    (tree / "app/motd").write_text("Welcome to {{ grains.id }}\n")
    state = "file.managed: [source: 'salt://app/motd', template: jinja]"
    (tree / "app/init.sls").write_text("".join(f"{target}/{number}:\n  {state}\n" for number in range(10)))
    return tree


def write_random(path: Path, mebibytes: int) -> None:
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(MIB))


def unused_files(setting: Setting) -> Iterator[Row]:
    trees = [small_tree(setting), small_tree(setting)]
    for number in range(50_000):
        folder = trees[1] / f"vendor/package{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module{number}.js").write_text(f"{number}\n")
    with ExitStack() as stack:
        systems = [stack.enter_context(Brine(setting.programs, setting.folder() / "brine", tree)) for tree in trees]
        commands = [brine.remote("m", "state.apply", "app") for brine in systems]
        for brine, command in zip(systems, commands, strict=True):
            brine.start_master()
            brine.join(["m"])
            run(command)
        time.sleep(3)
        rounds = [[timed(command) for command in commands] for _ in range(10 * setting.runs)]
        without, beside = (median(times) for times in zip(*rounds, strict=True))
        yield floor_row("Ten unchanged states beside 50,000 unused files, and without", beside, without, 2)
        edited = []
        for tree, command in zip(trees, commands, strict=True):
            (tree / "app/motd").write_text("Edited\n")
            time.sleep(3)
            edited.append(timed(command))
        yield floor_row("The same, in the first run after an edit", edited[1], edited[0], None)
    target, template = setting.folder(), trees[1] / "app/motd"
    tasks = [{"template": {"src": str(template), "dest": f"{target}/{number}"}} for number in range(10)]
    operations = [f"files.template({str(template)!r}, '{target}/{number}')" for number in range(10)]
    for name, command in other_tools(setting, trees[1], tasks, operations).items():
        run(command)
        yield ratio_row(f"The unchanged run beside the files, against {name}", [timed(command), beside], None)


def bytes_read(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


def unused_image(setting: Setting) -> Iterator[Row]:
    tree, size = small_tree(setting), 1024
    write_random(tree / "disk.img", size)
    time.sleep(3)
    with Brine(setting.programs, setting.folder() / "brine", tree) as brine:
        brine.start_master()
        brine.join(["m"])
        reads = []
        for _ in range(2):
            run(brine.remote("m", "state.apply", "app"))
            reads.append(bytes_read(brine.daemons["master"].pid) / MIB / size)
            brine.kill("master")
            brine.start_master()
        stored = sum(path.stat().st_size for path in (brine.home / "master/data/content").iterdir()) / MIB
    figure = f"{stored:.1f} MiB stored; read {reads[0]:.1f} times, and {reads[1]:.1f} after a restart"
    met = stored < 1 and sum(reads) < 1.1
    yield Row("An unused file of 1 GiB in the roots", figure, target="not copied; hashed once", met=met)


def over_tls(folder: Path, source: Path, clients: int) -> float:
    """The seconds in which that many `curl` processes save a file from one TLS server."""
    key = folder / "server.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject, "-keyout", key, "-out", key])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    content = source.read_bytes()

    def serve(listener: socket.socket) -> None:
        with context.wrap_socket(listener.accept()[0], server_side=True) as stream:
            stream.recv(4096)
            stream.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode())
            stream.sendall(content)
            stream.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(clients):
            threading.Thread(target=serve, args=(listener,), daemon=True).start()
        curl = ["curl", "-sS", "--noproxy", "*", "--cacert", str(key), f"https://127.0.0.1:{listener.getsockname()[1]}"]
        started = time.perf_counter()
        downloads = [subprocess.Popen([*curl, "-o", str(folder / str(number))]) for number in range(clients)]
        if any([download.wait() for download in downloads]):
            raise AssertionError("a download over TLS failed")
        took = time.perf_counter() - started
    for number in range(clients):
        (folder / str(number)).unlink()
    return took


def transfer(setting: Setting) -> Iterator[Row]:
    tree, minions = setting.folder(), [f"m{number}" for number in range(20)]
    times, floors = [], []
    with Brine(setting.programs, setting.folder() / "brine", tree) as brine:
        brine.start_master()
        brine.join([*minions, "first"])
        for number in range(setting.runs):
            write_random(tree / f"file{number}", 100)
            time.sleep(3)
            # A dry run fetches and verifies the file, and does not copy it a second time.
            fetch = ["state.single", "file.managed", f"{tree}.target", f"source=salt://file{number}", "test=True"]
            run(brine.remote("first", *fetch))
            times.append(timed(brine.remote("m*", *fetch)))
            copies = [path for path in brine.home.glob("m*/data/cache/*") if path.stat().st_size == 100 * MIB]
            if len(copies) != len(minions):
                raise AssertionError("not every minion has the file")
            for copy in copies:
                copy.unlink()
            floors.append(over_tls(setting.folder(), tree / f"file{number}", len(minions)))
    yield floor_row("100 MiB to 20 minions, and by TLS over TCP", median(times), median(floors), 2)


def required_files(setting: Setting) -> Iterator[Row]:
    def tree_of(states: int) -> Path:
        tree = setting.folder()
        (tree / "base.sls").write_text("".join(f"base{number}: test.nop\n" for number in range(states)))
        required = (f"app{number}:\n  test.nop: [require: [sls: base]]\n" for number in range(states))
        (tree / "app.sls").write_text("include: [base]\n" + "".join(required))
        return tree

    times = []
    for states in (1000, 10_000):
        brine = Brine(setting.programs, setting.folder() / "brine", tree_of(states))
        times.append(typical(setting, brine, brine.local("state.apply", "app")))
    growth, label = times[1] / times[0], "10,000 states that each require a file of 10,000, and a tenth of both"
    yield Row(label, seconds(times[1]), seconds(times[0]), f"{growth:.1f}x", "linear", growth < 13)


PILLAR_FILE = """{%% set family = salt['grains.filter_by']({'Debian': 'deb', 'RedHat': 'rpm'}, default='Debian') %%}
service%(number)d:
  package: service%(number)d-{{ family }}
  %(own)s
  workers: {{ grains.num_cpus * 2 }}
  backends:
{%% for n in range(5) %%}
    - {name: backend{{ n }}, port: {{ 8000 + n }}}
{%% endfor %%}
"""


def pillar_seconds(brine: Brine, minions: list[str]) -> float:
    def of(minion: str) -> float:
        run(brine.remote(minion, "state.single", "test.nop", "a"))
        return float(brine.ask("jobs", "profile", "last")["minions"][minion]["phases"]["pillar"]) / 1000

    return median(map(of, minions))


def templated_pillar(setting: Setting) -> Iterator[Row]:
    """Every fourth file differs from minion to minion, and each minion renders its pillar once."""
    pillar, minions = setting.folder(), [f"m{number}" for number in range(10)]
    (pillar / "top.sls").write_text("base:\n  '*':\n" + "".join(f"    - part{number}\n" for number in range(200)))
    for number in range(200):
        own = "listen: " + ("{{ grains.id }}.example.com" if number % 4 == 0 else "localhost")
        (pillar / f"part{number}.sls").write_text(PILLAR_FILE % {"number": number, "own": own})
    times = []
    for system in both(setting, setting.folder(), pillar):
        system.start_master()
        if isinstance(system, Brine):
            system.join(minions)
            times.append(pillar_seconds(system, minions))
            items = json.loads(run([*system.remote("m0", "pillar.items"), "--out", "json"]))["m0"]
            (pillar / "all.sls").write_text(json.dumps(items))
            (pillar / "top.sls").write_text("base: {'*': [all]}")
            plain = pillar_seconds(system, minions)
        else:
            system.join(minions[:1])
            ping = typical(setting, system, system.remote("m0", "test.ping"))
            times.append(typical(setting, system, system.remote("m0", "pillar.ls")) - ping)
    row = ratio_row("A minion's pillar of 200 templated files", times, None)
    row.target, row.met = "5 ms", times[1] <= 0.005
    yield row
    yield floor_row("The same, and its data from one file without a template", times[1], plain, None)
