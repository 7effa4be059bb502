"""TLS, and the rule that a server without tokens stays on loopback."""

import http.client
import os
import socket
import ssl

import pytest
import trustme
from click.testing import CliRunner

from cacheserver.cli import main
from cacheserver.model.errors import SetupError
from cacheserver.settings import values
from cacheserver.settings.server import Settings
from cacheserver.web import listener
from testbed.processes import wait_for
from tests.auth import wire
from tests.auth.signing import bearer, make_token, plain_authority

PATH = "/cache/torch/cpu/main/" + "a" * 40


def over_tls(server, authority, method="GET", body=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context, timeout=60)
    try:
        connection.request(method, PATH, body, {"Authorization": bearer(make_token("torch", "main"))})
        response = connection.getresponse()
        return response.status, response.read()
    except ssl.SSLCertVerificationError:
        return None
    finally:
        connection.close()


def test_tls_with_a_renewal(start_server, key_file, tmp_path):
    first, second, pem = trustme.CA(), trustme.CA(), tmp_path / "server.pem"
    first.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    server = start_server("--auth-key-file", key_file, "--tls-cert-file", pem, ready=False)
    for entry in (os.urandom(3 << 20), b"small"):
        assert over_tls(server, first, "PUT", entry)[0] == 201
        assert over_tls(server, first) == (200, entry)
    assert over_tls(server, second) is None
    with pytest.raises((OSError, http.client.HTTPException)):
        wire.finish(wire.connect(server.port, wire.head("GET", "/healthz", {})))

    pem.write_text("half a certificate")
    wait_for(lambda: "the old certificate stays in use" in server.log)
    assert over_tls(server, first) == (200, b"small")
    second.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    assert wait_for(lambda: over_tls(server, second)) == (200, b"small")


def test_the_commands_take_a_private_ca(start_server, tmp_path):
    authority, certificate = plain_authority(tmp_path)
    server = start_server("--tls-cert-file", certificate, ready=False)

    def status(*options):
        return CliRunner().invoke(main, ["status", "--server", f"https://127.0.0.1:{server.port}", *options])

    assert status("--ca-file", str(authority)).exit_code == 0
    assert "give its CA with --ca-file" in status().output
    assert "holds no PEM certificate" in status("--ca-file", str(server.log_path)).output


def test_a_key_that_is_not_the_certificates_is_refused(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    authority.issue_cert("127.0.0.1").private_key_pem.write_to_path(tmp_path / "key.pem")
    with pytest.raises(SetupError, match="must hold a PEM certificate and its unencrypted key"):
        listener.Certificate(tmp_path / "cert.pem", tmp_path / "key.pem")


@pytest.fixture
def bind(monkeypatch):
    """Gives the address that would be bound, and opens no socket."""
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address[0])
    return lambda address, **settings: listener.bind(Settings(listen=values.listen(address), **settings))


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "192.0.2.1:0"])
def test_beyond_loopback_needs_tokens_or_the_operators_word(bind, key_file, address):
    with pytest.raises(SetupError, match="--auth-key-file, or --allow-open"):
        bind(address)
    assert bind(address, allow_open=True) == bind(address, auth_key_file=key_file) == address[:-2].strip("[]")


@pytest.mark.parametrize("address", ["127.0.0.1:0", "127.0.0.2:0", "[::1]:0"])
def test_loopback_needs_neither(bind, address):
    assert bind(address) == address[:-2].strip("[]")
