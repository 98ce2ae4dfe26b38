"""The blocks of one model deployment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from . import _native
from ._buffers import Buffers, BuffersLike, buffers_of
from ._correlation import scoped_id
from ._errors import Code, invalid
from ._events import Subscription
from ._operation import Load, Operation
from ._options import Options, options_of
from ._reports import Epoch, Flushed, Inspection, Report, inspection_of
from ._values import Keys, Seconds, as_list, nanoseconds, packed, text, unsigned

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
        self.report = _report(native.report())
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


class Cache:
    """From `Runtime.open`. Any thread may call it, and no call blocks.

    A key is 16 bytes, or an int that fits them. docs/api.md explains each call.
    """

    def __init__(self, native: _native.Cache, spec: CacheSpec, runtime: "Runtime") -> None:
        self._native = native
        self._runtime = runtime
        self.spec = spec

    def _options(self, given: Options) -> _native.Options:
        scoped = scoped_id(self._runtime.correlation)
        if scoped is not None and given.get("external_id") is None:
            given["external_id"] = scoped
        return options_of(given)

    def _copy(
        self, call: Callable[..., _native.Pending], blocks: object, buffers: Buffers, given: Options
    ) -> _native.Pending:
        """Starts a call that copies `blocks`, which are keys or a session, to or from `buffers`."""
        options = self._options(given)
        if buffers._on_gpus is not None and given.get("after") is None:
            buffers._on_gpus.order_default_streams()
        return call(blocks, buffers._native, options, (self, buffers))

    def keys(self, tokens: Iterable[int], salt: str | bytes = b"") -> list[bytes]:
        """A key for each whole block of `tokens`, the same in every process.

        Put in `salt` whatever else the values depend on: tenant, adapter, images.
        """
        salt = salt if isinstance(salt, bytes) else text(salt, "salt").encode()
        return self._native.keys(packed(tokens, "tokens"), salt)

    def match(
        self,
        keys: Keys,
        query: Literal["prefix", "batch"] = "prefix",
        *,
        window: int | None = None,
        **options: Unpack[Options],
    ) -> Operation[Report]:
        """Finds the cached prefix, every cached block, or the last `window` in a row."""
        if query not in ("prefix", "batch") or (query == "batch" and window is not None):
            raise invalid("a match is for a 'prefix', a 'batch' or a window")
        if window is not None:
            kind = _native.Query.sliding_window(unsigned(window, "window"))
        else:
            kind = _native.Query.prefix() if query == "prefix" else _native.Query.batch()
        return Operation(
            self._native.match(_list(keys), kind, self._options(options), self), _report
        )

    def load(self, keys: Keys, buffers: BuffersLike, **options: Unpack[Options]) -> Load:
        """Copies blocks into `buffers`. A failed block's buffers hold unspecified bytes."""
        keys = _list(keys)
        into = buffers_of(buffers, len(keys), writable=True)
        return Load(self._copy(self._native.load, keys, into, options), _report)

    def save(
        self, keys: Keys, buffers: BuffersLike, **options: Unpack[Options]
    ) -> Operation[Report]:
        """Stores the blocks that the cache lacks. Pass the whole chain, and `skip` what matched."""
        keys = _list(keys)
        source = buffers_of(buffers, len(keys), writable=False)
        return Operation(self._copy(self._native.save, keys, source, options), _report)

    def prefetch(self, keys: Keys, **options: Unpack[Options]) -> Operation[Report]:
        """Brings blocks from disks and other hosts into memory on this host."""
        return Operation(self._native.prefetch(_list(keys), self._options(options), self), _report)

    def begin_write(
        self, keys: Keys, expiry: Seconds, **options: Unpack[Options]
    ) -> Operation[WriteSession]:
        """Begins a save in steps: reserves the parts that the cache lacks, for at most `expiry`."""
        expiry_ns = nanoseconds(expiry, "expiry")
        started = self._native.begin_write(_list(keys), expiry_ns, self._options(options), self)
        return Operation(started, lambda native: WriteSession(native, self))

    def join_write(
        self, token: str, keys: Keys, **options: Unpack[Options]
    ) -> Operation[WriteSession]:
        """Takes part in a session that any node has begun, to `write` some of its parts."""
        token = text(token, "token")
        started = self._native.join_write(token, _list(keys), self._options(options), self)
        return Operation(started, WriteSession)

    def write(
        self, session: WriteSession, buffers: BuffersLike, **options: Unpack[Options]
    ) -> Operation[Report]:
        """Copies parts of the session's blocks. Nothing is visible yet."""
        native = _session(session)
        source = buffers_of(buffers, len(session.report.codes), writable=False)
        return Operation(self._copy(self._native.write, native, source, options), _report)

    def finish_write(self, session: WriteSession, **options: Unpack[Options]) -> Operation[Report]:
        """Publishes what completed writes have copied, except `skip`, and frees the rest."""
        started = self._native.finish_write(_session(session), self._options(options), self)
        finish = Operation(started, _report)
        # A call that is refused leaves the session open.
        if not finish.ready() or finish.status().code is not Code.INVALID_ARGUMENT:
            session._unfinished_in = None
        return finish

    def inspect(self, keys: Keys, **options: Unpack[Options]) -> Operation[Inspection]:
        """The state of each part. Unlike a match, it does not count as a use."""
        started = self._native.inspect(_list(keys), self._options(options), self)
        return Operation(started, inspection_of)

    def remove(self, keys: Keys, **options: Unpack[Options]) -> Operation[Report]:
        """Drops blocks for good, from disks and other nodes too."""
        return Operation(self._native.remove(_list(keys), self._options(options), self), _report)

    def reset(self, **options: Unpack[Options]) -> Operation[Epoch]:
        """Drops every block, and voids the loads and saves in flight."""
        return Operation(self._native.reset(self._options(options), self), Epoch)

    def flush(self, **options: Unpack[Options]) -> Operation[Flushed]:
        """Waits until the blocks of the saves that have completed are durable on disk."""
        return Operation(self._native.flush(self._options(options), self), Flushed)

    def subscribe(self, capacity: int = 65_536) -> Subscription:
        """Subscribes to the blocks of this cache that this node stores and loses from now on."""
        return Subscription(self._native.subscribe(unsigned(capacity, "capacity")), self)


def _list(keys: Keys) -> list[bytes | int]:
    return as_list(keys, "keys")


def _session(session: WriteSession) -> _native.Session:
    if not isinstance(session, WriteSession):
        raise invalid(f"the session is what begin_write(...).wait() gives, not {session!r}")
    return session._native


def _report(fields: Any) -> Report:
    return Report(*fields)
