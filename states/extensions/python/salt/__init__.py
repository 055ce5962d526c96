"""Brine's stand-ins for the parts of Salt's Python package that a tree's own modules commonly import."""

from salt._support import submodules_on_demand

__getattr__ = submodules_on_demand(__name__)
