"""Imports Salt. That runs commands and sets up logging, so it comes before the host's guard and its own logging."""

import importlib
import logging
import sys

NEEDED = ["config", "crypt", "fileclient", "loader", "state", "template", "utils.jinja", "utils.templates"]
# Why this Python has no Salt, if it has none.
failure = ""


def import_salt() -> None:
    global failure
    # The host's own modules are found through their package, and the shims lie beside that.
    shims = sys.path.pop(0)
    try:
        for name in NEEDED:
            importlib.import_module("salt." + name)
    except ImportError as error:
        failure = f"`salt_python` names {sys.executable}, which cannot import Salt: {error}"
        # The host still has to answer, and it uses the shims itself.
        for name in [name for name in sys.modules if name.partition(".")[0] == "salt"]:
            del sys.modules[name]
        sys.path.insert(0, shims)
        return
    logging.root.handlers.clear()
    from brine_host.installed import master

    master.install()
