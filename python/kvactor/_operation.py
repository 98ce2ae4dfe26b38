"""Work in progress."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Generator, Iterator
from typing import Any, NoReturn, Self, TypeVar

from . import _native
from ._errors import Status, error_for, status_of
from ._options import After, HasStream, stream_handle
from ._reports import Report
from ._values import FOREVER_NS, check_callable, unsigned

T = TypeVar("T")

_SLICE_NS = 50_000_000


def slices(limit_ns: int = FOREVER_NS) -> Iterator[int]:
    """Cuts a wait into slices, between which Python runs its signal handlers."""
    end = time.monotonic_ns() + limit_ns
    while limit_ns > _SLICE_NS:
        yield _SLICE_NS
        limit_ns = end - time.monotonic_ns()
    yield max(limit_ns, 0)


class Operation(_native.Pending[T], Coroutine[Any, None, T]):
    """Work in progress. It completes once, by its deadline, and keeps its buffers alive till then.

    An operation that is dropped keeps running. If Ctrl-C interrupts a wait for it, or a task that
    awaits it is cancelled, the operation is cancelled too, and has released the buffers before the
    exception is raised.
    """

    def then(self, callback: Callable[[Self], object]) -> None:
        """Calls `callback(operation)` once it completes, on the runtime's completion thread.

        Callbacks take turns there, so keep them short. What they raise is printed.
        """
        check_callable(callback, "the callback")

        def run() -> None:
            self.ready()  # Lets go of the buffers.
            callback(self)

        self._then(run)

    # An operation is a coroutine itself, so that asyncio makes it a task without a wrapper. A task
    # that is cancelled before its first step never enters a wrapper, but it does call `throw`.

    def __await__(self) -> Generator[Any, None, T]:
        if not self.ready():
            done = self._future()
            try:
                yield from done
            except BaseException:
                self.close()
                raise
        return self.wait()

    def send(self, _value: None, /) -> Any:
        """For asyncio: gives the future to sleep on, or ends with the result."""
        if self.ready():
            raise StopIteration(self.wait())
        return next(self._future().__await__())

    def throw(self, error: Any, _value: Any = None, _traceback: Any = None, /) -> NoReturn:
        """For asyncio: cancels it, and raises `error` once the buffers are free."""
        self.close()
        raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Cancels it unless it is complete, and waits until the buffers are free."""
        self.close()

    def _future(self) -> "asyncio.Future[None]":
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        self._then(lambda: _wake(loop, done))
        return done


def _wake(loop: asyncio.AbstractEventLoop, done: "asyncio.Future[None]") -> None:
    def finish() -> None:
        if not done.done():
            done.set_result(None)

    with contextlib.suppress(RuntimeError):  # The loop has been closed.
        loop.call_soon_threadsafe(finish)


class Load(Operation[Report]):
    """A load, which fills its buffers layer by layer."""

    def wait_layer(
        self, layer: int, stream: HasStream | After | None = None, *, check: bool = True
    ) -> Status:
        """Blocks until layers 0 to `layer` are in place, and says whether all is well so far.

        With a CUDA stream, it blocks only until they are queued, and the stream waits for the rest.
        A later layer can still fail, and other blocks are still being written if it raises.
        """
        index = unsigned(layer, "layer", 32)
        handle = None if stream is None else stream_handle(stream)
        try:
            waits = (self._wait_layer(index, limit, handle) for limit in slices())
            status = status_of(next(filter(None, waits)))
        except BaseException:
            self.close()
            raise
        if check and not status:
            raise error_for(status)
        return status
