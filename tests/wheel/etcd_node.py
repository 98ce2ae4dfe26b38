"""Leads a cluster through etcd over TLS, with the wheel's libcurl and not the host's."""

import ctypes
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import kvactor


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def is_loaded(name):
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def start_etcd(folder, address):
    """Its one certificate is the server's, the client's and the authority."""
    key, pem, log = folder / "key.pem", folder / "certificate.pem", folder / "log"
    request = "req -x509 -newkey rsa:2048 -noenc -subj /CN=etcd -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", pem], check=True, capture_output=True
    )
    (folder / "etcd.pem").write_text(key.read_text() + pem.read_text())
    peer = f"http://{free_address()}"
    options = {
        "data-dir": folder / "data",
        "listen-client-urls": f"https://{address}",
        "advertise-client-urls": f"https://{address}",
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "cert-file": pem,
        "key-file": key,
        "trusted-ca-file": pem,
        "client-cert-auth": "true",
    }
    with log.open("w") as output:
        arguments = [f"--{name}={value}" for name, value in options.items()]
        etcd = subprocess.Popen(["etcd", *arguments], stdout=output, stderr=output)
    while "ready to serve client requests" not in log.read_text():
        assert etcd.poll() is None, log.read_text()
        time.sleep(0.05)
    return etcd


def lead(folder):
    """The start fails unless this node has found a leader, and it is the only candidate."""
    address = free_address()
    etcd = start_etcd(folder, address)
    cluster = {
        "folder": folder / "node",
        "etcd": [address],
        "etcd_credential": folder / "etcd.pem",
        "without_leader": "fail",
    }
    try:
        with kvactor.Runtime(memory={"size": "16MiB"}, cluster=cluster):
            pass
    finally:
        etcd.kill()
        etcd.wait()


bundled = str(Path(kvactor.__file__).parent / "lib/kvactor/libcurl.so.4")
assert not is_loaded(bundled), "libcurl was loaded before it was needed"
with tempfile.TemporaryDirectory() as scratch:
    lead(Path(scratch))
assert is_loaded(bundled)
assert not is_loaded("libcurl.so.4"), "a host that loads libcurl would get the wheel's"
