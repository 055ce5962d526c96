"""Whether text is an address."""

import re
from typing import Any, Callable

from salt.utils import network


def mac(addr: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{2}(?:[:-]?[0-9a-f]{2}){5}", addr, re.IGNORECASE) is not None


def _is_address(text: Any, is_family: Callable[[str], bool], bits: int) -> bool:
    address, slash, size = str(text).partition("/")
    return is_family(address) and (not slash or (size.isdecimal() and 1 <= int(size) <= bits))


def ipv4_addr(addr: str) -> bool:
    return _is_address(addr, network.is_ipv4, 32)


def ipv6_addr(addr: str) -> bool:
    return _is_address(addr, network.is_ipv6, 128)


def ip_addr(addr: str) -> bool:
    return ipv4_addr(addr) or ipv6_addr(addr)


def netmask(mask: Any) -> bool:
    return mask in map(network.cidr_to_ipv4_netmask, range(1, 33))
