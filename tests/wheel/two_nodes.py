"""Sends a block between two nodes on a trusted network, which needs UCX only for RDMA."""

import ctypes
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import kvactor

SIZE = 1 << 20


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def start(folder, **cluster):
    cluster = {"folder": folder, "network": "trusted", **cluster}
    return kvactor.Runtime(memory={"size": "16MiB"}, cluster=cluster)


def open_cache(runtime):
    parts = [kvactor.Part("kv", SIZE)]
    return runtime.open(model="wheel", dtype="u8", block_tokens=4, parts=parts)


def send_a_block(folder):
    """Nodes with different folders take each other for different hosts."""
    credential = folder / "cluster.pem"
    subprocess.run([sys.executable, "-m", "kvactor", "keygen", credential], check=True)
    address = free_address()
    with (
        start(folder / "a", listen=address, credential=credential) as holder,
        start(folder / "b", leader=address, credential=credential) as reader,
    ):
        saved, loaded = os.urandom(SIZE), bytearray(SIZE)
        cache = open_cache(holder)
        keys = cache.keys([1, 2, 3, 4])
        assert cache.save(keys, saved).wait().blocks == 1
        assert open_cache(reader).load(keys, loaded).wait().blocks == 1
        assert loaded == saved
        assert reader.statistics().hits.peer == 1


def is_loaded(name):
    try:
        ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


with tempfile.TemporaryDirectory() as scratch:
    send_a_block(Path(scratch))

has_rdma = any(Path("/sys/class/infiniband").glob("*"))
assert has_rdma or not is_loaded("libucs.so.0"), "UCX was loaded on a host without RDMA"
