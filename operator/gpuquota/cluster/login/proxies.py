"""Which proxy a server is reached through, by the rules that kubectl follows.

aiohttp's own `trust_env` knows no address ranges, adds the passwords in ~/.netrc to every request,
and looks both up on a thread each time.
"""

from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from gpuquota.model.errors import InputError

_PORTS = {"http": 80, "https": 443}


def proxy_for(server: str, environment: Mapping[str, str]) -> str | None:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY; None for a direct connection."""

    def setting(name: str) -> str:
        return (environment.get(name) or environment.get(name.lower(), "")).strip()

    url = urlsplit(server)
    name, host = f"{url.scheme.upper()}_PROXY", url.hostname or ""
    if url.scheme not in _PORTS or not setting(name) or is_loopback(host):
        return None
    port = url.port or _PORTS[url.scheme]
    if any(_exempts(entry.strip(), host, port) for entry in setting("NO_PROXY").lower().split(",")):
        return None
    return checked_proxy(setting(name), name)


def checked_proxy(text: str, source: str) -> str:
    """The error never quotes the text, which may hold a password."""
    proxy = text if "://" in text else f"http://{text}"
    try:
        url = urlsplit(proxy)
        if url.scheme in _PORTS and url.hostname and url.port != 0:
            return proxy
    except ValueError:
        pass
    raise InputError(
        f"{source} is not the address of an HTTP proxy; write one like http://proxy.example:3128"
    )


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _exempts(entry: str, host: str, port: int) -> bool:
    """`*`, an address range, or an address or domain with an optional port."""
    if entry == "*":
        return True
    entry = entry if _address(entry) else entry.removesuffix(f":{port}")
    if address := _address(host):
        try:
            return address in ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False
    domain = entry.removeprefix("*")
    # With a leading dot, only what is below the domain.
    return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))
