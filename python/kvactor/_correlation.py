"""External ids for a runtime's operations."""

import contextlib
import contextvars
import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from . import _native
from ._values import as_list, check_callable, unsigned, weakly


class OperationKind(enum.IntEnum):
    MATCH = 0
    LOAD = 1
    PREFETCH = 2
    SAVE = 3
    BEGIN_WRITE = 4
    JOIN_WRITE = 5
    WRITE = 6
    FINISH_WRITE = 7
    INSPECT = 8
    REMOVE = 9
    RESET = 10
    FLUSH = 11
    RETAIN = 12
    RELEASE = 13


@dataclass(frozen=True, slots=True)
class Request:
    thread: int
    kind: OperationKind
    operation_id: int


class Correlation:
    """Gives operations their external ids. A thread is named by its `native_id`.

    asyncio tasks share a thread, so they must use `scope`.
    """

    def __init__(self, native: _native.Correlation) -> None:
        self._native = native
        self._ask: object = None

    def push(self, external_id: int, thread: int | None = None) -> None:
        self._native.push(unsigned(external_id, "external_id"), _thread(thread))

    def pop(self, thread: int | None = None) -> int:
        """Removes and returns the top id, or returns 0 if the stack is empty."""
        return self._native.pop(_thread(thread))

    @contextlib.contextmanager
    def scope(self, external_id: int) -> Iterator[None]:
        """Sets the default `external_id` of calls, for this thread or task alone."""
        outer = scoped_ids() or {}
        token = _scoped_ids.set({**outer, self: unsigned(external_id, "external_id")})
        try:
            yield
        finally:
            # An abandoned async generator is closed in a context that never had the id.
            with contextlib.suppress(ValueError):
                _scoped_ids.reset(token)

    def set_request_callback(
        self, callback: Callable[[Request], int | None], kinds: Iterable[OperationKind] = ()
    ) -> None:
        """Sets a callback that returns an id or None inside each call of these kinds, or of all."""
        check_callable(callback, "the callback")
        numbers = [unsigned(kind, "a kind", 8) for kind in as_list(kinds, "kinds")]

        def ask(thread: int, kind: int, operation_id: int) -> int | None:
            answer = callback(Request(thread, OperationKind(kind), operation_id))
            return None if answer is None else unsigned(answer, "an external id")

        self._native.set_request_callback(weakly(ask), numbers)
        self._ask = ask


_scoped_ids: contextvars.ContextVar[dict[Correlation, int] | None] = contextvars.ContextVar(
    "scoped_ids", default=None
)
scoped_ids = _scoped_ids.get
"""Gives the id of each runtime's innermost scope, or None. The extension asks in each call."""


def _thread(thread: int | None) -> int | None:
    return None if thread is None else unsigned(thread, "thread", 31)
