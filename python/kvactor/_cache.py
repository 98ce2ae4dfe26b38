"""The blocks of one model deployment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, Unpack

from . import _native
from ._buffers import BuffersLike
from ._errors import Code, invalid
from ._events import Subscription
from ._operation import Operation
from ._options import Options
from ._reports import Report
from ._values import Keys, Seconds, text, unsigned

if TYPE_CHECKING:
    from ._runtime import Runtime


@dataclass(frozen=True, slots=True)
class Part:
    """A share of every block that is written and loaded on its own, such as one rank's."""

    name: str
    size_bytes: int
    layers: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class CacheSpec:
    """Caches that differ in any field but `groups` never share a block."""

    model: str
    dtype: str
    block_tokens: int
    parts: Sequence[Part]
    revision: str = ""
    layout: str = ""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)


class WriteSession:
    """Parts that `begin_write` has reserved. Leaving a `with` block frees the unfinished ones."""

    def __init__(self, native: _native.Session, begun_by: "Cache | None" = None) -> None:
        self._native = native
        self._unfinished_in = begun_by
        self.report = native.report()
        """For each key: `OK` if the block is this session's to write, or why it is not."""
        self.token = native.token()
        """The string with which another process of the cluster can call `join_write`."""

    def close(self) -> None:
        """Gives up a session that this handle began and has not finished."""
        if (cache := self._unfinished_in) is not None:
            cache.finish_write(self, skip=len(self.report.codes)).wait(check=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Cache(_native.Calls):
    """From `Runtime.open`. Any thread may call it, and no call blocks.

    A key is 16 bytes, or an int that fits them. docs/api.md explains each call.
    """

    def __init__(self, native: _native.Cache, spec: CacheSpec, runtime: "Runtime") -> None:
        super().__init__(native, runtime.correlation)
        self._native = native
        self._runtime = runtime
        self.spec = spec

    def keys(self, tokens: Iterable[int], salt: str | bytes = b"") -> list[bytes]:
        """A key for each whole block of `tokens`, the same in every process.

        Put in `salt` whatever else the values depend on: tenant, adapter, images.
        """
        salt = salt if isinstance(salt, bytes) else text(salt, "salt").encode()
        return self._native.keys(tokens, salt)

    def begin_write(
        self, keys: Keys, expiry: Seconds, **options: Unpack[Options]
    ) -> Operation[WriteSession]:
        """Begins a save in steps: reserves the parts that the cache lacks, for at most `expiry`."""
        return self._begin_write(keys, expiry, lambda native: WriteSession(native, self), **options)

    def join_write(
        self, token: str, keys: Keys, **options: Unpack[Options]
    ) -> Operation[WriteSession]:
        """Takes part in a session that any node has begun, to `write` some of its parts."""
        return self._join_write(token, keys, WriteSession, **options)

    def write(
        self, session: WriteSession, buffers: BuffersLike, **options: Unpack[Options]
    ) -> Operation[Report]:
        """Copies parts of the session's blocks. Nothing is visible yet."""
        return self._write(_session(session), buffers, **options)

    def finish_write(self, session: WriteSession, **options: Unpack[Options]) -> Operation[Report]:
        """Publishes what completed writes have copied, except `skip`, and frees the rest."""
        finish = self._finish_write(_session(session), **options)
        # A call that is refused leaves the session open.
        if not finish.ready() or finish.status().code is not Code.INVALID_ARGUMENT:
            session._unfinished_in = None
        return finish

    def subscribe(self, capacity: int = 65_536) -> Subscription:
        """Subscribes to the blocks of this cache that this node stores and loses from now on."""
        return Subscription(self._native.subscribe(unsigned(capacity, "capacity")), self)


def _session(session: WriteSession) -> _native.Session:
    if not isinstance(session, WriteSession):
        raise invalid(f"the session is what begin_write(...).wait() gives, not {session!r}")
    return session._native
