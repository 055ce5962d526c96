"""How long ten cloud machines take beside one, from the request to the end of their highstates."""

import json
from collections.abc import Iterator
from statistics import median

from setting import HERE, Row, Setting, seconds
from systems import Brine, run, timed

EXAMPLE = HERE.parents[1] / "examples/provision"
BOOT_SECONDS = 5
TARGET = 1.3


def ten_beside_one(setting: Setting) -> Iterator[Row]:
    home = setting.folder() / "brine"
    with Brine(setting.programs, home, EXAMPLE / "states", EXAMPLE / "pillar") as brine:
        brine.master_settings = {"auto_accept": False}
        brine.start_master()
        provider = {
            "driver": "local",
            "folder": str(home),
            "program": str(setting.programs / "minion"),
            "boot": f"sleep {BOOT_SECONDS}",
            "minion": {"master": brine.address},
        }
        (home / "master/cloud.providers").write_text(json.dumps({"here": provider}))

        def provision(count: int) -> float:
            names = [f"web{number}" for number in range(1, count + 1)]
            try:
                took = timed(brine.master("orchestrate", "orch.provision", f"pillar={{count: {count}}}"))
                if missing := [name for name in names if not (home / name / "root/index.html").exists()]:
                    raise RuntimeError(f"{missing} did not converge")
                return took
            finally:
                run(brine.master("cloud", "destroy", "-y", *names))

        rounds = [(provision(1), provision(10)) for _ in range(setting.runs)]
    one, ten = (median(times) for times in zip(*rounds, strict=True))
    measure = f"Ten machines that boot in {BOOT_SECONDS} s, from nothing to converged"
    yield Row(measure, seconds(ten), f"one: {seconds(one)}", f"{ten / one:.2f}x", f"≤ {TARGET}x", ten <= TARGET * one)
