"""Salt's options. They are its defaults and Brine's settings, and never come from Salt's own configuration."""

# The type checker sees the shims here, and not Salt.
# mypy: disable-error-code="import-not-found, attr-defined"

import copy
import os
from typing import Any, Dict

import salt.config

from brine_host.data import OPTS

# Salt has settings with these names, and would misread Brine's values or reach past the job with them.
NOT_PASSED_ON = {
    "file_roots",
    "keep_jobs",
    "log_level",
    "master",
    "master_finger",
    "pillar_roots",
    "renderer",
    "transport",
}


def make(folder: str, minion_id: str, data: Dict[str, Any]) -> Dict[str, Any]:
    """Everything that Salt keeps goes into `folder`. `data` has the grains and the pillar."""
    mask = os.umask(0o077)
    try:
        os.makedirs(os.path.join(folder, "cache"), exist_ok=True)
    finally:
        os.umask(mask)
    settings = {name: value for name, value in OPTS.value().items() if name not in NOT_PASSED_ON}
    places = {
        "cachedir": "cache",
        "conf_file": "config/minion",
        "config_dir": "config",
        "extension_modules": "extensions",
        "log_file": "log",
        "pidfile": "pid",
        "pki_dir": "pki",
        "sock_dir": "sockets",
    }
    settings.update({name: os.path.join(folder, path) for name, path in places.items()})
    settings.update(id=minion_id, root_dir="/", file_client="remote", master="", master_type="disable")
    settings.update(file_roots={}, pillar_roots={}, hash_type="sha256", test=False)
    options: Dict[str, Any] = salt.config.apply_minion_config(copy.deepcopy(settings), minion_id=minion_id)
    options.update(data)
    return options
