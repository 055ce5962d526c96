"""A generated tree, and how it is laid out on disk or written as a case."""

import json
import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Stands for the folder that states may change, in a state's arguments.
HOST = "@HOST@"


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a link, whose content is then its target."""

    kind: str = "file"
    content: bytes = b""
    mode: int = 0o644


FOLDER = Entry("dir", mode=0o755)


@dataclass
class Tree:
    # The data of each SLS file, by name. Every call applies `app`.
    sls: dict[str, dict[str, Any]]
    # By path below `states/` or `host/`.
    files: dict[str, Entry] = field(default_factory=dict)
    # For each call, whether it is a dry run.
    calls: list[bool] = field(default_factory=lambda: [False])
    # Each state writes the file that has its ID, and no other, so one difference causes no second.
    independent: bool = False

    def sls_files(self) -> dict[str, Entry]:
        return {f"states/{name}.sls": Entry(content=sls_text(data).encode()) for name, data in self.sls.items()}

    def lay(self, root: Path) -> None:
        for folder in ("states", "host"):
            shutil.rmtree(root / folder, ignore_errors=True)
            (root / folder).mkdir()
        for name, entry in sorted((self.files | self.sls_files()).items()):
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.kind == "link":
                path.symlink_to(entry.content.decode())
                continue
            if entry.kind == "dir":
                path.mkdir(exist_ok=True)
            else:
                path.write_bytes(entry.content)
            path.chmod(entry.mode)

    def as_case(self) -> str:
        """Its sections, in the format of tests/cases."""
        text = ""
        for name, entry in sorted((self.files | self.sls_files()).items(), reverse=True):
            body, options = entry.content.decode("latin-1"), [] if entry.kind == "file" else [entry.kind]
            if entry.kind != "link" and entry.mode != (0o755 if entry.kind == "dir" else 0o644):
                options.append(f"mode={entry.mode:04o}")
            is_plain = body.isascii() and body.replace("\n", "").isprintable() and body[-1:] in ("", "\n")
            if entry.kind == "link":
                body += "\n"
            elif not is_plain:
                options.append("escaped")
                body = body.encode("unicode_escape").decode() + "\n"
            text += f"-- {' '.join([name, *options])} --\n{body}"
        return text + "-- calls --\n" + "".join(" ".join(call_words(dry)) + "\n" for dry in self.calls)


def call_words(dry: bool) -> list[str]:
    return ["state.apply", "app", *(["test=True"] if dry else [])]


def sls_text(data: dict[str, Any]) -> str:
    """One ID a line. JSON is YAML, and keeps every value's type."""
    lines = "".join(f"{key}: {json.dumps(body, ensure_ascii=False)}\n" for key, body in data.items())
    return lines.replace(HOST, "{{ grains['host_dir'] }}")


def read_folder(folder: Path) -> dict[str, Entry]:
    found = {}
    for path in sorted(folder.rglob("*")):
        mode = stat.S_IMODE(path.lstat().st_mode)
        if path.is_symlink():
            entry = Entry("link", os.readlink(path).encode())
        else:
            entry = Entry("dir", mode=mode) if path.is_dir() else Entry("file", path.read_bytes(), mode)
        found[str(path.relative_to(folder))] = entry
    return found
