"""HTTPS. The client runs as a command, since a process reads its trusted certificates once."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.cli.test_client_commands import nonstick
from tests.harness.doubles import Scripted, text
from tests.harness.identity import new_key

pytestmark = pytest.mark.processes


def certified(path, name):
    """A server's context. Its self-signed certificate is written to `path`."""
    key, now, pem = new_key(), datetime.now(UTC), serialization.Encoding.PEM
    subject = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(x509.SubjectAlternativeName([name]), False).sign(key, hashes.SHA256())
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize(
    ("name", "trusted", "status", "words"),
    [
        (x509.IPAddress(ip_address("127.0.0.1")), True, 0, "paid"),
        (x509.IPAddress(ip_address("127.0.0.1")), False, 3, "certificate verify failed"),
        (x509.DNSName("other.example"), True, 3, "mismatch"),
    ],
)
async def test_a_token_goes_only_to_a_verified_server(tmp_path, name, trusted, status, words):
    path = tmp_path / "server.pem"
    env = {"NONSTICK_TOKEN": "secret"} | ({"SSL_CERT_FILE": str(path)} if trusted else {})
    async with Scripted(certified(path, name)) as server:
        server.script["tools/call"] = text("paid")
        run = await asyncio.to_thread(nonstick, "call", server.url, "pay", status=status, **env)
    assert words in run.out + run.err
    assert {seen.headers["Authorization"] for seen in server.seen} == (set() if status else {"Bearer secret"})
