"""Redis with the fastest client that RESP allows: the socket reads and writes the pages themselves.

redis-py would copy every value at least twice more.
"""

import queue
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from ..pages import Ids
from ..processes import LOOPBACK, free_port, listens
from ..store import CALLERS, Place, Store, text_keys
from ..tls_socket import TlsSocket, write_credential

# Redis copies each reply into a buffer. With few of them in flight, those stay in the CPU's caches.
PIPELINE_BYTES = 2 << 20
SOCKET_BUFFER_BYTES = 4 << 20
# kvactor's own choice, and the fastest on a processor with AES instructions.
CIPHER = "TLS_AES_128_GCM_SHA256"

Connection: TypeAlias = socket.socket | TlsSocket


def version() -> str:
    banner = subprocess.run(["redis-server", "--version"], capture_output=True, text=True).stdout
    return str(re.findall(r"v=(\S+)", banner)[0])


def _bulk(word: str) -> bytes:
    return f"${len(word)}\r\n{word}\r\n".encode()


def _command(*words: str) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(map(_bulk, words))


def _expect(connection: Connection, reply: bytes) -> None:
    # An error may be shorter than the reply, so this must not wait for all of it at once.
    while reply:
        received = connection.recv(len(reply))
        if not received or not reply.startswith(received):
            raise RuntimeError(f"Redis answered {received[:80]!r}")
        reply = reply[len(received) :]


class Commands(NamedTuple):
    gets: list[bytes]
    sets: list[bytes]
    """Each up to its value."""
    exists: bytes


class Adapter(Store[Commands]):
    def start(self) -> None:
        command = ["redis-server", "--bind", LOOPBACK, "--dir", self.folder]
        command += ["--save", "", "--appendonly", "no"]
        address: str | tuple[str, int]
        credential = self.folder / "redis.pem"
        if self.setup.place.is_remote:
            port = free_port()
            family, address = socket.AF_INET, (LOOPBACK, port)
            if self.setup.place == Place.TLS:
                write_credential(credential)
                command += ["--port", "0", "--tls-port", str(port), "--tls-auth-clients", "yes"]
                command += ["--tls-protocols", "TLSv1.3", "--tls-ciphersuites", CIPHER]
                for role in ("cert", "key", "ca-cert"):
                    command += [f"--tls-{role}-file", credential]
            else:
                command += ["--port", str(port)]
            self.servers.start(command, lambda: listens(port))
        else:
            path = self.folder / "redis"
            family, address = socket.AF_UNIX, str(path)
            self.servers.start([*command, "--port", 0, "--unixsocket", path], path.exists)

        # Last in, first out, so that a single caller keeps to one warm connection.
        self._connections: queue.LifoQueue[Connection] = queue.LifoQueue()
        for _ in range(CALLERS + 1):
            connection = socket.socket(family)
            if family == socket.AF_INET:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            else:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
            connection.connect(address)
            is_tls = self.setup.place == Place.TLS
            self._connections.put(TlsSocket(connection, credential) if is_tls else connection)

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        connection = self._connections.get()
        yield connection
        self._connections.put(connection)

    def describe(self) -> None:
        self._header = b"$%d\r\n" % self.shape.block_bytes
        self._depth = max(PIPELINE_BYTES // self.shape.block_bytes, 2)
        self._segments = [
            [layer[page].data for layer in self.layers] for page in range(self.layers.shape[1])
        ]

    def keys(self, prefix: int, blocks: int) -> Commands:
        names = text_keys(self.shape, prefix, blocks)
        return Commands(
            [_command("GET", name) for name in names],
            [b"*3\r\n" + _bulk("SET") + _bulk(name) + self._header for name in names],
            _command("EXISTS", *names),
        )

    def save(self, keys: Commands, ids: Ids) -> None:
        with self._connection() as connection:
            for start, page in zip(keys.sets, ids.tolist(), strict=True):
                sent = connection.sendmsg([start, *self._segments[page], b"\r\n"])
                if sent != len(start) + self.shape.block_bytes + 2:
                    raise RuntimeError("a SET was cut short")
            _expect(connection, b"+OK\r\n" * len(ids))

    def load(self, keys: Commands, ids: Ids) -> None:
        end = bytearray(2)
        with self._connection() as connection:
            connection.sendall(b"".join(keys.gets[: self._depth]))
            for following, page in enumerate(ids.tolist(), self._depth):
                _expect(connection, self._header)
                into = [*self._segments[page], end]
                received = connection.recvmsg_into(into, 0, socket.MSG_WAITALL)[0]
                if received != self.shape.block_bytes + 2:
                    raise RuntimeError("a GET was cut short")
                if following < len(ids):
                    connection.sendall(keys.gets[following])

    def match(self, keys: Commands) -> int:
        """EXISTS only counts. That is less work than a prefix match, and enough for a full hit."""
        with self._connection() as connection:
            connection.sendall(keys.exists)
            return int(connection.recv(32)[1:])

    def clear(self, saved: list[Commands]) -> None:
        with self._connection() as connection:
            connection.sendall(_command("FLUSHALL", "SYNC"))
            _expect(connection, b"+OK\r\n")
