"""A client's end of mutual TLS 1.3, with those calls of a socket that the Redis adapter makes.

`ssl.SSLSocket` cannot scatter or gather, and makes a system call or two for each record of 16 KiB.
This class batches the records, which takes less CPU time at both ends.
"""

import socket
import ssl
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

Buffer: TypeAlias = bytes | bytearray | memoryview

# Small enough to stay in the CPU's caches between the cipher and the kernel.
BATCH_BYTES = 128 << 10


def write_credential(file: Path) -> None:
    """A key and its self-signed certificate, which both ends present and trust."""
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=rivals"]
    subprocess.run([*command, "-keyout", file, "-out", file], check=True)


class TlsSocket:
    def __init__(self, connection: socket.socket, credential: Path) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.load_cert_chain(credential)
        context.load_verify_locations(credential)
        self._connection = connection
        self._batch = memoryview(bytearray(2 * BATCH_BYTES))
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self._send_batch()
                self._receive_batch()
        self._send_batch()

    def _send_batch(self) -> None:
        self._connection.sendall(self._outgoing.read())

    def _receive_batch(self) -> None:
        if not (received := self._connection.recv_into(self._batch)):
            raise ConnectionError("the server closed the connection")
        self._incoming.write(self._batch[:received])

    def sendall(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(view), BATCH_BYTES):
            self._tls.write(view[start : start + BATCH_BYTES])
            self._send_batch()

    def sendmsg(self, buffers: Iterable[Buffer]) -> int:
        # The copy makes every record a full one, which saves more than it costs.
        self.sendall(data := b"".join(buffers))
        return len(data)

    def recv(self, most_bytes: int) -> bytes:
        while True:
            try:
                return self._tls.read(most_bytes)
            except ssl.SSLWantReadError:
                self._receive_batch()

    def recvmsg_into(self, buffers: Iterable[Buffer], _ancillary: int, _flags: int) -> tuple[int]:
        """Decrypts straight into the buffers, and waits until all are full."""
        total = 0
        for buffer in buffers:
            rest = memoryview(buffer).cast("B")
            total += len(rest)
            while rest:
                try:
                    # Given a buffer, `read` returns a count, although its stub says otherwise.
                    count: int = self._tls.read(len(rest), rest)  # type: ignore[assignment]
                except ssl.SSLWantReadError:
                    self._receive_batch()
                    continue
                if not count:
                    raise ConnectionError("the server closed the connection")
                rest = rest[count:]
        return (total,)
