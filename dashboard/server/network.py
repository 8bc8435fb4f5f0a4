"""The addresses at which others can reach this server."""

import re
import socket
from ipaddress import IPv4Address

import psutil

from fvlc_core.config import LOOPBACK
from fvlc_core.errors import FvlcError

EVERY_INTERFACE = ("0.0.0.0", "::")
# Containers, virtual machines and VPNs, which a phone in the room cannot reach.
VIRTUAL = ("docker", "br-", "veth", "virbr", "vmnet", "vbox", "vmware", "utun", "tun", "tailscale")

joining: list[str] = []  # Set at the start, with the likeliest first.


def own_url(host: str, port: int) -> str:
    shown = "localhost" if host in EVERY_INTERFACE else f"[{host}]" if ":" in host else host
    return f"http://{shown}:{port}"


def join_urls(host: str, port: int, public_url: str | None) -> list[str]:
    if public_url:
        if not re.fullmatch(r"https?://[\w.-]+(:\d+)?/?", public_url):
            raise FvlcError(
                f"--public-url must be like https://fvlc.example.org, not {public_url}."
            )
        return [public_url.rstrip("/")]
    if host in EVERY_INTERFACE:
        return [own_url(address, port) for address in _addresses()]
    return [] if host in LOOPBACK else [own_url(host, port)]


def check_free(host: str, port: int) -> None:
    if not 0 < port < 2**16:
        raise FvlcError(f"The port must be from 1 to 65535, not {port}.")
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise FvlcError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port or --host."
        ) from None


def _addresses() -> list[str]:
    """Read from the network cards, so that no other host is asked."""
    up = {name for name, card in psutil.net_if_stats().items() if card.isup}
    found = [
        (name.lower().startswith(VIRTUAL), IPv4Address(entry.address))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up and entry.family == socket.AF_INET
    ]
    found.sort(key=lambda pair: (pair[0], pair[1].is_link_local))
    return [str(address) for _, address in found if not address.is_loopback]
