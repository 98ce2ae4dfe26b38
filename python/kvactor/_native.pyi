# The extension module, which python/native/ defines. `Segments`, `Pages`, `Pending` and `Calls` are
# the base classes of `Buffers`, `PagedLayout`, `Operation` and `Cache`, and users call them.

from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, TypeAlias, TypeVar, Unpack

from . import _correlation
from ._buffers import Arrays, Buffers, BuffersLike
from ._cache import WriteSession
from ._errors import Status
from ._operation import Load, Operation
from ._options import Options
from ._reports import Epoch, Flushed, Inspection, Report
from ._values import Keys, Seconds

StatusFields: TypeAlias = tuple[int, str, int, int, str]
SpanFields: TypeAlias = tuple[int, str, str, int, int, str, int, int, int, int]
_T = TypeVar("_T")

def version() -> str: ...
def code_name(code: int, /) -> str: ...
def detach() -> None: ...
def read_capsule(capsule: object, /) -> tuple[int, list[int], list[int], int, int, int, int]: ...
def address_of(view: memoryview, /) -> int: ...
def config_of(json: str, file: bytes, standalone: bool, /) -> Config: ...
def start(config: Config, /) -> Runtime: ...
def chrome_trace(spans: list[SpanFields], /) -> str: ...
def log_to(level: int, lines_per_second: int, pipe: int, /) -> None: ...

class Segments:
    def __init__(
        self,
        addresses: list[int],
        sizes: list[int],
        places: list[int],
        block_ends: list[int],
        arrays: Arrays,
        /,
    ) -> None: ...
    def __len__(self) -> int: ...

class Pages:
    def __init__(
        self, regions: list[tuple[int, int, int, int]], page_count: int, arrays: Arrays, /
    ) -> None: ...
    def select(self, block_ids: Iterable[int]) -> Buffers:
        """The pages with these ids, one for each key. The id of a skipped block is ignored."""

class Config:
    def effective(self) -> tuple[str, list[tuple[str, str, str]]]: ...

class Pending(Generic[_T]):
    def wait(self, *, check: bool = True) -> _T:
        """Blocks until it completes. A failure raises `Error`, unless `check` is false."""
    def status(self) -> Status:
        """Blocks until it completes, and says how it ended."""
    def wait_for(self, limit: Seconds) -> bool:
        """Blocks for at most `limit`, without cancelling. Returns whether it is complete."""
    def ready(self) -> bool:
        """Says whether it is complete."""
    def cancel(self) -> None:
        """Asks the operation to stop early. The buffers are still in use until it completes."""
    def close(self) -> None:
        """Cancels it unless it is complete, and waits until the buffers are free."""
    def _then(self, callback: Callable[[], object]) -> None: ...
    def _wait_layer(self, layer: int, limit: int, stream: int | None) -> StatusFields | None: ...

class Session:
    def report(self) -> Report: ...
    def token(self) -> str: ...

class Subscription:
    def next(self, ns: int, /) -> tuple[list[tuple[int, int, bytes]], int]: ...
    def close(self) -> None: ...

class Cache:
    def keys(self, tokens: Iterable[int], salt: bytes, /) -> list[bytes]: ...
    def subscribe(self, capacity: int, /) -> Subscription: ...

class Calls:
    def __init__(self, cache: Cache, correlation: _correlation.Correlation, /) -> None: ...
    def match(
        self,
        keys: Keys,
        query: Literal["prefix", "batch"] = "prefix",
        *,
        window: int | None = None,
        **options: Unpack[Options],
    ) -> Operation[Report]:
        """Finds the cached prefix, every cached block, or the last `window` in a row."""
    def load(self, keys: Keys, buffers: BuffersLike, **options: Unpack[Options]) -> Load:
        """Copies blocks into `buffers`. A failed block's buffers hold unspecified bytes."""
    def save(
        self, keys: Keys, buffers: BuffersLike, **options: Unpack[Options]
    ) -> Operation[Report]:
        """Stores the blocks that the cache lacks. Pass the whole chain, and `skip` what matched."""
    def prefetch(self, keys: Keys, **options: Unpack[Options]) -> Operation[Report]:
        """Brings blocks from disks and other hosts into memory on this host."""
    def inspect(self, keys: Keys, **options: Unpack[Options]) -> Operation[Inspection]:
        """The state and tier of each part. Unlike a match, it does not count as a use."""
    def retain(self, keys: Keys, seconds: Seconds, **options: Unpack[Options]) -> Operation[Report]:
        """Has pools evict these blocks after all others, for at most an hour."""
    def release(self, keys: Keys, **options: Unpack[Options]) -> Operation[Report]:
        """Ends one `retainer`'s retention of these blocks. It removes none."""
    def remove(self, keys: Keys, **options: Unpack[Options]) -> Operation[Report]:
        """Drops blocks for good, from disks and other nodes too."""
    def reset(self, **options: Unpack[Options]) -> Operation[Epoch]:
        """Drops every block, and voids the loads and saves in flight."""
    def flush(self, **options: Unpack[Options]) -> Operation[Flushed]:
        """Waits until the blocks of the saves that have completed are durable on disk."""
    def _begin_write(
        self,
        keys: Keys,
        expiry: Seconds,
        convert: Callable[[Session], WriteSession],
        **options: Unpack[Options],
    ) -> Operation[WriteSession]: ...
    def _join_write(
        self,
        token: str,
        keys: Keys,
        convert: Callable[[Session], WriteSession],
        **options: Unpack[Options],
    ) -> Operation[WriteSession]: ...
    def _write(
        self, session: Session, buffers: BuffersLike, **options: Unpack[Options]
    ) -> Operation[Report]: ...
    def _finish_write(self, session: Session, **options: Unpack[Options]) -> Operation[Report]: ...

class Correlation:
    def push(self, id: int, thread: int | None, /) -> None: ...
    def pop(self, thread: int | None, /) -> int: ...
    def set_request_callback(
        self, callback: Callable[[int, int, int], int | None], kinds: list[int], /
    ) -> None: ...

class Runtime:
    def open(
        self,
        model: str,
        revision: str,
        dtype: str,
        layout: str,
        block_tokens: int,
        parts: list[tuple[str, int, int]],
        groups: list[tuple[str, list[str]]],
        /,
    ) -> Cache: ...
    def prepare_gpu(self, index: int, /) -> None: ...
    def statistics(self) -> tuple[tuple[Any, ...], ...]: ...
    def metrics(self) -> str: ...
    def correlation(self) -> Correlation: ...
    def start_tracing(
        self, capacity: int, sink: Callable[[list[SpanFields], int], object] | None, /
    ) -> None: ...
    def take_spans(self) -> tuple[list[SpanFields], int]: ...
    def stop_tracing(self) -> tuple[list[SpanFields], int]: ...
    def shutdown(self) -> None: ...
