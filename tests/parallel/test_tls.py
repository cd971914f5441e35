import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from bnscale.parallel.tls import generate_certificates, patch_ssl_for


def connect_socket_pair(security, stack):
    server, peer = socket.socketpair()
    with ThreadPoolExecutor(1) as other_thread:
        handshake = other_thread.submit(security.get_connection_args("client")["ssl_context"].wrap_socket, peer)
        server = security.get_listen_args("scheduler")["ssl_context"].wrap_socket(server, server_side=True)
    server.setblocking(False)
    return stack.enter_context(server), stack.enter_context(handshake.result())


@pytest.mark.skipif(ssl.OPENSSL_VERSION_INFO < (3, 4), reason="earlier OpenSSL releases are not affected")
def test_a_broken_connection_does_not_affect_others():
    security = generate_certificates()
    with patch_ssl_for("tls://127.0.0.1"), ExitStack() as stack:
        (healthy, _), (broken, peer) = connect_socket_pair(security, stack), connect_socket_pair(security, stack)
        peer.close()
        with pytest.raises((BrokenPipeError, ssl.SSLError)):
            broken.send(b"ping")
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)


@pytest.mark.parametrize(
    ("version", "protocol", "is_expected"),
    [((3, 4, 0), "tls", True), ((3, 3, 9), "tls", False), ((3, 5, 0), "tcp", False)],
)
def test_ssl_is_patched_only_where_and_while_needed(monkeypatch, version, protocol, is_expected):
    monkeypatch.setattr(ssl, "OPENSSL_VERSION_INFO", version)
    original = dict(vars(ssl.SSLSocket))
    with patch_ssl_for(f"{protocol}://127.0.0.1"):
        assert (dict(vars(ssl.SSLSocket)) != original) == is_expected
    assert dict(vars(ssl.SSLSocket)) == original
