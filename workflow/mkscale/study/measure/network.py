"""How a cell's processes reach each other: their addresses, their keys and their channels."""

import json
import select
import socket
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil

from mkscale.errors import InputError
from mkscale.files import naming
from mkscale.study.machine import node_name

LOOPBACK = "127.0.0.1"


def reachable_address(interface: str | None) -> str:
    """Return the interface's address, or else the one that other nodes most likely reach."""
    states = psutil.net_if_stats()
    addresses = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if entry.family == socket.AF_INET and (name not in states or states[name].isup)
    }
    if interface in addresses:
        return addresses[interface]
    if interface:
        raise InputError(
            f"Node {node_name()} has no interface {interface} with an IPv4 address. "
            f"Set interface in site.yaml to one of {', '.join(addresses)}."
        )
    candidates = list(addresses.values())
    with suppress(OSError):
        named = socket.gethostbyname(socket.gethostname())
        candidates.sort(key=lambda address: address != named)
    return next((found for found in candidates if not ip_address(found).is_loopback), LOOPBACK)


class Channel:
    """Lines of JSON over a TLS connection."""

    def __init__(self, connection: ssl.SSLSocket, patience: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.settimeout(patience)
        self.connection = connection
        self._received = b""

    def send(self, **message: Any) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def has_message(self, seconds: float = 0) -> bool:
        """Wait for a message, or for the other side to close, which `receive` then says."""
        if self._received or self.connection.pending():
            return True
        waiting = select.poll()
        waiting.register(self.connection, select.POLLIN)
        return bool(waiting.poll(1000 * seconds))

    def receive(self) -> dict[str, Any]:
        while b"\n" not in self._received:
            if not (data := self.connection.recv(2**16)):
                raise ConnectionError("the connection was closed")
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return dict(json.loads(line))


@dataclass(frozen=True)
class Credentials:
    """A throw-away key and self-signed certificate, which all sides of mutual TLS present."""

    certificate: str
    key: str = field(repr=False)

    @classmethod
    def new(cls) -> "Credentials":
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mkscale")])
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            # Dask's own starts this very second, so a node whose clock is behind refuses it.
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=90))
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return cls(certificate.public_bytes(pem).decode(), secret.decode())

    def context(self, *, server: bool) -> ssl.SSLContext:
        """Return a TLS context that talks only to holders of these same credentials."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.certificate)
        if server:
            context.num_tickets = 0  # one would make an idle connection look readable
        # OpenSSL takes a key only from a file.
        with naming(tempfile.gettempdir()), tempfile.TemporaryDirectory() as private:
            path = Path(private, "credentials.pem")
            path.write_text(self.key + self.certificate)
            context.load_cert_chain(path)
        return context


@dataclass(frozen=True)
class Access:
    """Where a cluster listens, and who can talk to it."""

    host: str = LOOPBACK
    credentials: Credentials = field(default_factory=Credentials.new)
    tls: bool = True
    dashboard: bool = False
