"""Addresses, and the host's own."""

import ipaddress
import random
import socket
from typing import Any, Callable, List, Optional, Union

from salt._support import delegate

interfaces = delegate("network.interfaces")
interface = delegate("network.interface")
interface_ip = delegate("network.interface_ip")
hw_addr = delegate("network.hw_addr")
ip_addrs = delegate("network.ip_addrs")
ip_addrs6 = delegate("network.ip_addrs6")
subnets = delegate("network.subnets")
subnets6 = delegate("network.subnets6")
get_fqhostname = delegate("network.get_fqdn")


def _parses(kind: Callable[[Any], object], value: Any) -> bool:
    try:
        kind(value)
    except ValueError:
        return False
    return True


def is_ip(ip_addr: Any) -> bool:
    return _parses(ipaddress.ip_address, ip_addr)


def is_ipv4(ip_addr: Any) -> bool:
    return _parses(ipaddress.IPv4Address, ip_addr)


def is_ipv6(ip_addr: Any) -> bool:
    return is_ip(ip_addr) and not is_ipv4(ip_addr)


def is_ipv4_subnet(cidr: str) -> bool:
    return "/" in str(cidr) and _parses(ipaddress.IPv4Network, cidr)


def is_ipv6_subnet(cidr: str) -> bool:
    return "/" in str(cidr) and _parses(ipaddress.IPv6Network, cidr)


def is_subnet(cidr: str) -> bool:
    return is_ipv4_subnet(cidr) or is_ipv6_subnet(cidr)


def calc_net(ipaddr: str, netmask: Any = None) -> str:
    return str(ipaddress.ip_network(ipaddr if netmask is None else f"{ipaddr}/{netmask}", strict=False))


def get_net_start(ipaddr: str, netmask: Any) -> str:
    return calc_net(ipaddr, netmask).partition("/")[0]


def get_net_size(mask: str) -> int:
    return ipaddress.IPv4Network(f"0.0.0.0/{mask}").prefixlen


def cidr_to_ipv4_netmask(cidr_bits: Any) -> str:
    is_size = str(cidr_bits).isdecimal() and 1 <= int(cidr_bits) <= 32
    return str(ipaddress.IPv4Network((0, int(cidr_bits))).netmask) if is_size else ""


def in_subnet(cidr: str, addr: Union[str, List[str], None] = None) -> bool:
    """Whether any of the addresses, by default the host's, is in the subnet."""
    if not _parses(ipaddress.ip_network, cidr):
        return False
    addresses = ip_addrs() + ip_addrs6() if addr is None else [addr] if isinstance(addr, str) else addr
    return any(ipaddress.ip_address(address) in ipaddress.ip_network(cidr) for address in addresses)


def host_to_ips(host: str) -> Optional[List[str]]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    except OSError:
        return None


def ip_bracket(addr: Any, strip: bool = False) -> str:
    bare = str(addr).strip("[]")
    return f"[{bare}]" if ":" in bare and not strip else bare


def gen_mac(prefix: str = "AC:DE:48") -> str:
    return prefix + "".join(f":{random.randrange(256):02X}" for _ in range(3))
