"""Digests of whole files. Those of large files are remembered between starts."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

from blake3 import blake3  # vLLM and SGLang both depend on it.

from .._descriptors import above_stdio

_PIECE_BYTES = 16 << 20
"""The size of the piece that one thread hashes. Changing it changes every digest."""
_READ_BYTES = 1 << 20
_MOST_THREADS = 16

_SMALLEST_REMEMBERED_BYTES = 1 << 20
_MOST_REMEMBERED = 4096
_RECENT_NS = 2_000_000_000
"""A second write within one tick of the file system's clock leaves the ctime as it is."""
_EARLIEST_REAL_CTIME_NS = 10**18
"""Read-only images give every file a ctime near 1970, whatever it holds."""
_SLOWEST_READER_BYTES_PER_S = 50e6


class Stamp(NamedTuple):
    """A file's metadata, which differs after any write, since no program can set a ctime."""

    device: int
    inode: int
    size_bytes: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, file: Path | int) -> Self:
        found = os.stat(file)
        return cls(found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def file_digest(path: Path, stamp: Stamp) -> str:
    """A digest of every byte of a file. Raises `OSError` if the file no longer has `stamp`."""
    is_settled = _EARLIEST_REAL_CTIME_NS < stamp.ctime_ns < time.time_ns() - _RECENT_NS
    if not is_settled or stamp.size_bytes < _SMALLEST_REMEMBERED_BYTES:
        return _hash_file(path, stamp)
    with _locked_entry(stamp) as entry:
        if entry is None:
            return _hash_file(path, stamp)
        with contextlib.suppress(OSError):
            if remembered := re.fullmatch(rb"[0-9a-f]{64}", os.pread(entry, 64, 0)):
                return remembered[0].decode()
        digest = _hash_file(path, stamp)
        with contextlib.suppress(OSError):  # The next start then reads the file again.
            os.pwrite(entry, digest.encode(), 0)
            _forget_oldest()
        return digest


def _hash_file(path: Path, stamp: Stamp) -> str:
    with path.open("rb", buffering=0) as file:

        def hash_piece(start: int) -> bytes:
            digest = blake3()
            buffer = memoryview(bytearray(min(_READ_BYTES, stamp.size_bytes)))
            end = min(start + _PIECE_BYTES, stamp.size_bytes)
            while start < end:
                count = os.preadv(file.fileno(), [buffer[: end - start]], start)
                if count == 0:
                    raise OSError(f"{path} was cut short while it was read")
                digest.update(buffer[:count])
                start += count
            return digest.digest()

        starts = range(0, stamp.size_bytes, _PIECE_BYTES)
        try:
            with ThreadPoolExecutor(min(_MOST_THREADS, 2 * (os.cpu_count() or 1))) as threads:
                pieces = b"".join(threads.map(hash_piece, starts))
        except RuntimeError:  # No thread can be started.
            pieces = b"".join(map(hash_piece, starts))
        if Stamp.of(file.fileno()) != stamp:
            raise OSError(f"{path} changed while it was read")
    return blake3(pieces).hexdigest()


def _folder() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kvactor/digests"
    )


@contextlib.contextmanager
def _locked_entry(stamp: Stamp) -> Iterator[int | None]:
    """Opens the file that holds the digest for a stamp, or gives None if it cannot be made.

    Its lock lets one rank of an engine read the weights for all. The others wait only as long as
    a slow disk would take, since the holder may be frozen.
    """
    try:
        _folder().mkdir(0o700, parents=True, exist_ok=True)
        path = _folder() / "-".join(map(str, stamp))
        entry = above_stdio(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    except OSError:
        yield None
        return
    try:
        end = time.monotonic() + stamp.size_bytes / _SLOWEST_READER_BYTES_PER_S
        while _is_held_by_another(entry) and time.monotonic() < end:
            time.sleep(0.01)
        yield entry
    finally:
        os.close(entry)


def _is_held_by_another(entry: int) -> bool:
    try:
        fcntl.flock(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # Some file systems have no locks.
    return False


def _forget_oldest() -> None:
    entries = list(_folder().iterdir())
    if len(entries) > _MOST_REMEMBERED:
        entries.sort(key=lambda entry: entry.stat().st_mtime_ns)
        for entry in entries[:-_MOST_REMEMBERED]:
            entry.unlink(missing_ok=True)
