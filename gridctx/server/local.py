"""Whether a request comes from this machine, and not from a web page or through a proxy."""

import re
from ipaddress import IPv6Address, ip_address

from aiohttp import web

_HOST = re.compile(r"(?:\[(.+)\]|([^:]+))(?::[0-9]{1,5})?")
_OF_PROXIES = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


def is_loopback(host: str) -> bool:
    """No name but `localhost` is trusted: whoever owns one can point it here."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


def why_not_local(request: web.Request) -> str | None:
    host = request.headers.get("Host", "")
    if not is_loopback(request.remote or "") or any(name in request.headers for name in _OF_PROXIES):
        return "it comes from another machine, or through a proxy"
    if not ((match := _HOST.fullmatch(host)) and is_loopback(match[1] or match[2])):
        return "its Host is not a loopback address"
    if any(origin != f"{request.scheme}://{host}" for origin in request.headers.getall("Origin", [])):
        return "its Origin is another site"
    return None
