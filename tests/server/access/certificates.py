"""A private certificate authority."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self._directory, self._key, self.file = directory, ec.generate_private_key(ec.SECP256R1()), directory / "ca.pem"
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.file.write_bytes(self._signed("authority", self._key, x509.BasicConstraints(True, None), usage))

    def issue(self, name="server", host=None, password=None):
        """The `tls` section for a new certificate, by default of 127.0.0.1."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.DNSName(host) if host else x509.IPAddress(ip_address("127.0.0.1"))])
        locked = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        cert_file, key_file = self._directory / f"{name}.pem", self._directory / f"{name}.key"
        cert_file.write_bytes(self._signed(name, key, names))
        key_file.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, locked))
        return {"cert": str(cert_file), "key": str(key_file), "ca": str(self.file)}

    def _signed(self, name, key, *extensions):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={one}") for one in (name, "authority"))
        now, hour = datetime.now(UTC), timedelta(hours=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - hour, now + hour
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)
