"""Runs a tree's Python for Brine, as an extension. It needs Python 3.6 and no other package."""
