"""TLS for clients, schedulers and workers. A certificate directory uses the file names of a Kubernetes TLS secret."""

import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import Any

from distributed import Security

from bnscale.exceptions import InputError, format_install_hint, format_name_list
from bnscale.parallel.shared_context import SharedContext

_CA_FILE, _CERTIFICATE_FILE, _KEY_FILE = _FILE_NAMES = ("ca.crt", "tls.crt", "tls.key")


def read_certificates(location: str) -> Security:
    """Load the certificates in the directory `location` for all roles."""
    directory = Path(location)
    if missing := [name for name in _FILE_NAMES if not (directory / name).is_file()]:
        raise InputError(
            f"cluster.tls is {directory}, which lacks {format_name_list(missing)}. "
            "Set it to the cluster's certificate directory; `bnscale certificates` creates one."
        )
    paths = {
        f"tls_{role}_{suffix}": str(directory / name)
        for role in ("client", "scheduler", "worker")
        for suffix, name in (("cert", _CERTIFICATE_FILE), ("key", _KEY_FILE))
    }
    security = Security(require_encryption=True, tls_ca_file=str(directory / _CA_FILE), **paths)
    try:
        security.get_connection_args("client")
    except (ssl.SSLError, OSError) as error:
        raise InputError(
            f"Cannot load the certificates in cluster.tls {directory} ({error}). "
            f"They must be readable PEM files, and {_KEY_FILE} must be the key of {_CERTIFICATE_FILE}."
        ) from error
    return security


def generate_certificates() -> Security:
    """Generate one self-signed certificate for all roles, valid for a year."""
    try:
        return Security.temporary()
    except ImportError as error:
        raise InputError(f"Generating certificates requires cryptography. {format_install_hint('cluster')}") from error


def write_certificates(directory: Path) -> None:
    """Generate certificates and write them to `directory`, readable only by the user."""
    if existing := format_name_list(name for name in _FILE_NAMES if (directory / name).exists()):
        raise InputError(f"{directory} already contains {existing}, which a cluster may use. Choose a new directory.")
    config = generate_certificates().get_tls_config_for_role("client")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, key in zip(_FILE_NAMES, ("ca_file", "cert", "key"), strict=True):
        with open(directory / name, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(config[key])


def patch_ssl_for(address: str) -> AbstractContextManager[None]:
    """Return a context in which one broken connection to the cluster at `address` does not break the others.

    With OpenSSL 3.4 or later, Python leaves a broken pipe in the thread's error queue, and reports it again for the
    next connection that has nothing to read (github.com/python/cpython/issues/148594). Dask serves all from one thread.
    """
    return _SSL_PATCH if address.startswith("tls://") and ssl.OPENSSL_VERSION_INFO >= (3, 4) else nullcontext()


@contextmanager
def _patch_ssl_methods() -> Iterator[None]:
    methods = {name: getattr(ssl.SSLSocket, name) for name in ("do_handshake", "read", "send")}
    for name, method in methods.items():
        setattr(ssl.SSLSocket, name, _clear_queue_on_error(method))
    try:
        yield
    finally:
        for name, method in methods.items():
            setattr(ssl.SSLSocket, name, method)


_SSL_PATCH = SharedContext(_patch_ssl_methods)


def _clear_queue_on_error(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except ConnectionError:
            with suppress(ssl.SSLError):  # rejecting a cipher list clears the queue
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call_method
