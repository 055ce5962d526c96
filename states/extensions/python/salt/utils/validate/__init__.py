"""Checks of what users write."""

from salt._support import submodules_on_demand

__getattr__ = submodules_on_demand(__name__)
