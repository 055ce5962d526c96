"""Ordered mappings, which all of Python's now are."""

from collections import OrderedDict, defaultdict

DefaultOrderedDict = defaultdict

__all__ = ["DefaultOrderedDict", "OrderedDict"]
