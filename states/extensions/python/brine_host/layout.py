"""Where Brine has unpacked the host and the tree's files."""

import os
import sys

HOST = os.path.dirname(os.path.abspath(__file__))
ROOT = os.path.dirname(os.path.dirname(HOST))
TREE = os.path.join(ROOT, "tree")


def as_in_tree(text: str) -> str:
    """`text` with each unpacked file's path as the tree has it."""
    return text.replace(TREE + "/", "").replace(os.path.dirname(HOST) + "/", "")


def has_installed_salt() -> bool:
    """Whether `salt` in this process is a real Salt, and not the shims."""
    return "brine_host.installed" in sys.modules
