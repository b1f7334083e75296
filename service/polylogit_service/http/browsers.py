"""What keeps other sites' pages from a server that has no API key.

Any page may send a POST to any address. And a page whose own name is then pointed at 127.0.0.1 can also read
the replies, which is known as DNS rebinding. Its requests show that name as their Host.
"""

from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from polylogit.errors import quoted
from polylogit_service.errors import Forbidden
from polylogit_service.settings import Settings

ANY = "*"


class BrowserGuard:
    def __init__(self, settings: Settings) -> None:
        self._origins = set(settings.cors_origin)
        self._hosts = {_name_of(host) for host in (settings.host, *settings.allow_host)}
        self._takes_any_host = ANY in self._hosts

    def check_host(self, host: str) -> None:
        """For a server that listens on loopback."""
        name = _name_of(host)
        if not (self._takes_any_host or name in self._hosts or is_local(name)):
            raise Forbidden(
                f"a server on loopback with no API key does not answer to the Host {quoted(host)}. "
                "Start it with --allow-host and that name, or with --api-key"
            )

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """For a POST. Only browsers send Origin, and no page can set it or Sec-Fetch-Site."""
        origin = headers.get("origin")
        if origin is None or origin in self._origins or ANY in self._origins:
            return
        # A proxy may have changed the Host, but the browser still tells that the page is the server's own.
        is_own = headers.get("sec-fetch-site") == "same-origin"
        if not is_own and origin.partition("://")[2].lower() != headers.get("host", "?").lower():
            raise Forbidden(
                f"a server with no API key takes no POST from a page of {quoted(origin)}. "
                "Start it with --cors-origin and that origin, or with --api-key",
                code="origin_not_allowed",
            )


def is_local(name: str) -> bool:
    """Whether a name or an address leads to this machine whatever DNS says."""
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def _name_of(host: str) -> str:
    """Without a port, and in lower case."""
    try:
        return (urlsplit(f"//{host}").hostname or host).removesuffix(".")
    except ValueError:
        return host
