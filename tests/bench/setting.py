"""What every benchmark is given, and what it gives back."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from systems import run

HERE = Path(__file__).resolve().parent


@dataclass
class Setting:
    programs: Path
    scratch: Path
    peers: Path
    runs: int
    fleet: int
    sources: Path | None

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch, prefix=""))

    def checkout(self, name: str) -> Path | None:
        if self.sources and (self.sources / name).is_dir():
            return self.sources / name
        print(f"Skipping what needs a checkout of {name} in --sources.", file=sys.stderr)
        return None

    def peer(self, *packages: str) -> Path:
        """The programs of a virtual environment with these packages, which is made on first use."""
        environment = self.peers / packages[0]
        if not (environment / "installed").exists():
            run([sys.executable, "-m", "venv", environment])
            run([environment / "bin/pip", "install", *packages])
            (environment / "installed").touch()
        return environment / "bin"


@dataclass
class Row:
    measure: str
    brine: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        target = self.target if self.met else f"{self.target}, **missed**"
        return f"| {self.measure} | {self.brine} | {self.peer} | {self.ratio} | {target} |"


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.{1 if value < 0.1 else 0}f} ms"


def ratio_row(measure: str, figures: list[float], target: int | None, show: Callable[[float], str] = seconds) -> Row:
    """`figures` are the peer's, then Brine's."""
    peer, brine = figures
    ratio = peer / brine
    return Row(
        measure,
        show(brine),
        show(peer),
        f"{ratio:.{1 if ratio < 10 else 0}f}x",
        f"{target}x" if target else "",
        ratio >= (target or 0),
    )


def floor_row(measure: str, brine: float, floor: float, target: float | None) -> Row:
    """Brine beside the least that the work could take."""
    met = target is None or brine <= target * floor
    return Row(measure, seconds(brine), seconds(floor), f"{brine / floor:.1f}x", f"{target}x" if target else "", met)
