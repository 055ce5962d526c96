"""Standard modules that trees import by way of Salt."""

import ipaddress
import subprocess
from xml.etree import ElementTree

__all__ = ["ElementTree", "ipaddress", "subprocess"]
