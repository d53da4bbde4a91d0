"""Chooses the proxy for a server by Go's rules. httpx and aiohttp interpret the same variables differently."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from jobgate.connection.errors import ConfigError


def proxy_for(server: URL, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    if proxy_url:
        return _parse(proxy_url, "the kubeconfig's proxy-url")
    name, exempt = f"{server.scheme}_proxy", variable("no_proxy").lower().replace(",", " ").split()
    if not variable(name) or is_loopback(server) or any(_matches(server, each) for each in exempt):
        return None
    return _parse(variable(name), name.upper())


def is_loopback(server: URL) -> bool:
    return server.host == "localhost" or _matches(server, "127.0.0.0/8") or _matches(server, "::1")


def _matches(server: URL, entry: str) -> bool:
    """An entry of NO_PROXY is `*`, a CIDR, an address or a domain. The last two may have a port."""
    if entry == "*":
        return True
    host = server.raw_host or ""
    # Only an IPv6 address in brackets can have a port.
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, port = entry.rpartition(":")
        if port != str(server.port):
            return False
    try:
        address = ip_address(host)
    except ValueError:
        # An entry with a leading dot matches only the subdomains.
        if entry.startswith((".", "*.")):
            return host.endswith(entry.removeprefix("*"))
        return host == entry or host.endswith(f".{entry}")
    with suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return False


def _parse(text: str, source: str) -> URL:
    with suppress(ValueError):
        # With both socks5 and socks5h, the proxy resolves the server's name.
        proxy = URL(text.replace("socks5h://", "socks5://") if "://" in text else f"http://{text}")
        if proxy.host and proxy.scheme in ("http", "https", "socks5"):
            return proxy.with_port(proxy.port or 1080)
    # The text is not quoted, since it may hold a password.
    raise ConfigError(f"{source} must be a URL that starts with http://, https:// or socks5://")
