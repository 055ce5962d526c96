"""Execution functions that are imported rather than reached through `__salt__`."""

from salt._support import submodules_on_demand

__getattr__ = submodules_on_demand(__name__)
