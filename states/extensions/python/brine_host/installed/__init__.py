"""Runs the modules of an installed Salt. Only the host that Brine starts for Salt imports this package."""
