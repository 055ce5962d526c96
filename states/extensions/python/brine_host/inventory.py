"""Prints the release and the module names of the Salt that this Python has. It reads Salt's files, and imports none."""

import glob
import importlib.util
import json
import os
import re
from typing import List, Set

ASSIGNED_NAME = re.compile(r"""^__virtual(?:name|_aliases)__ = (.*)""", re.MULTILINE)
VIRTUAL_FUNCTION = re.compile(r"^def __virtual__\(.*?(?=^\S|\Z)", re.MULTILINE | re.DOTALL)
RETURNED_NAME = re.compile(r"""return\s+["'](\w+)["']""")


def folders_of(package: str) -> List[str]:
    found = importlib.util.find_spec(package)
    return list(found.submodule_search_locations or []) if found else []


def names_of(path: str) -> Set[str]:
    """The names under which the file may load."""
    with open(path, encoding="utf-8", errors="replace") as file:
        source = file.read()
    assigned = re.findall(r"""["'](\w+)["']""", " ".join(ASSIGNED_NAME.findall(source)))
    returned = RETURNED_NAME.findall(" ".join(VIRTUAL_FUNCTION.findall(source)))
    own = [] if re.search(r"^__virtualname__", source, re.MULTILINE) else [os.path.basename(path)[:-3]]
    return {*assigned, *returned, *own}


def modules(kind: str) -> str:
    packages = folders_of("salt") + [os.path.join(folder, "*") for folder in folders_of("saltext")]
    paths = [path for package in packages for path in glob.glob(os.path.join(package, kind, "[!_]*.py"))]
    return " ".join(sorted({name for path in paths for name in names_of(path)}))


def release(folder: str) -> str:
    try:
        with open(os.path.join(folder, "_version.txt"), encoding="utf-8") as file:
            return file.read().strip()
    except OSError:
        return ""


if __name__ == "__main__":
    for salt in folders_of("salt")[:1]:
        print(json.dumps({"release": release(salt), "states": modules("states"), "functions": modules("modules")}))
