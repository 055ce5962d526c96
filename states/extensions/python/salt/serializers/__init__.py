"""Data formats behind one pair of functions, `serialize` and `deserialize`."""

from salt._support import submodules_on_demand
from salt.exceptions import SaltException, SaltRenderError

__getattr__ = submodules_on_demand(__name__)


class DeserializationError(SaltRenderError, RuntimeError):
    """Text is not in the format."""


class SerializationError(SaltException, RuntimeError):
    """The format cannot hold the data."""
