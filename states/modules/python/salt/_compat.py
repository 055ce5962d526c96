"""Standard modules that trees import by way of Salt."""

from __future__ import annotations

import ipaddress
import subprocess
from xml.etree import ElementTree

__all__ = ["ElementTree", "ipaddress", "subprocess"]
