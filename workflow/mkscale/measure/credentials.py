"""Throw-away credentials for mutual TLS: one self-signed certificate that all sides present."""

import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mkscale.files import naming


@dataclass(frozen=True)
class Credentials:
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
        """Talks only to holders of these same credentials."""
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
