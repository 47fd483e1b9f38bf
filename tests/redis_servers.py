"""A pytest plugin with real Redis servers."""

import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gridctx.cli.local import free_port
from gridctx.cli.local.ports import HOST
from gridctx.cli.local.redis import Redis, SentinelRedis

CONTRACT = ["redis_alone", "redis_under_sentinel", "valkey_alone", "redis_over_tls"]
"""The fixtures that give an address for the contract suites to run on."""


class TlsRedis(Redis):
    """Its certificate is for 127.0.0.1 alone, and signs itself. Clients have to show the same one."""

    def __init__(self, directory):
        self.certificate, self.key, self.tls_port = directory / "certificate.pem", directory / "key.pem", free_port()
        write_certificate(self.certificate, self.key)
        files = {
            "--tls-cert-file": self.certificate,
            "--tls-ca-cert-file": self.certificate,
            "--tls-key-file": self.key,
        }
        options = [str(word) for option in files.items() for word in option]
        super().__init__(directory, "--tls-port", str(self.tls_port), *options)
        self.untrusting_url = f"rediss://{HOST}:{self.tls_port}?cert={self.certificate}&key={self.key}"
        self.url = f"{self.untrusting_url}&ca={self.certificate}"


def write_certificate(certificate_file, key_file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=gridctx tests")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))]), critical=False)
    pem = serialization.Encoding.PEM
    certificate_file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))


def new_store(url):
    return f"{url}{'&' if '?' in url else '?'}store=t{secrets.token_hex(6)}"


@pytest.fixture(scope="session")
def plain_redis(tmp_path_factory):
    """One server, shared by the whole run: keep to a store or to keys of your own."""
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def sentinel_redis(tmp_path_factory):
    with SentinelRedis(tmp_path_factory.mktemp("sentinel")) as group:
        yield group


@pytest.fixture(scope="session")
def valkey_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("valkey"), program="valkey-server") as server:
        yield server


@pytest.fixture(scope="session")
def tls_redis(tmp_path_factory):
    with TlsRedis(tmp_path_factory.mktemp("tls")) as server:
        yield server


@pytest.fixture
def redis_alone(plain_redis):
    return new_store(plain_redis.url)


@pytest.fixture
def redis_under_sentinel(sentinel_redis):
    sentinel_redis.start()  # an earlier test may have broken it
    return new_store(sentinel_redis.url)


@pytest.fixture
def valkey_alone(valkey_redis):
    return new_store(f"valkey://{valkey_redis.address}/3")


@pytest.fixture
def redis_over_tls(tls_redis):
    return new_store(tls_redis.url)
