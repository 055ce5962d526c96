"""Starts the host. The arguments are how far it may reach, its role, the log level and whose `salt` it has."""

import os
import sys


def main() -> None:
    # In place of this file's own folder, and ahead of any Salt that is installed.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [os.path.dirname(here)] + [
        path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)
    ]
    for name in [name for name in sys.modules if name.partition(".")[0] == "salt"]:
        del sys.modules[name]

    from brine_host import bridge, process

    reach, role, log_level, package = sys.argv[1:]
    del sys.argv[1:]
    bridge.connect()
    if package == "installed":
        from brine_host.installed import imports

        imports.import_salt()
    process.prepare(role, log_level)

    from brine_host import guard, requests

    guard.install(reach)
    bridge.serve(requests.answer)
    process.exit_soon()


main()
