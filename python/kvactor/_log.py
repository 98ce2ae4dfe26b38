"""The runtime's log lines, on stderr or in `logging`."""

import logging
import os
import struct
import threading
import traceback
from typing import Literal

from . import _native
from ._descriptors import above_stdio
from ._errors import Labels, invalid
from ._values import unsigned

_LEVELS = ("debug", "info", "warning", "error", "off")
_HEAD = struct.Struct("5Q")
_JOIN_TIMEOUT_S = 1


class _Relay:
    """Passes records to a logger from a pipe, which the runtime writes to without waiting."""

    def __init__(self, logger: logging.Logger) -> None:
        self.logger = logger
        self._source, self.sink = map(above_stdio, os.pipe())
        os.set_blocking(self.sink, False)
        self._thread = threading.Thread(target=self._run, name="kvactor-log", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Ends the pipe, but keeps its descriptor taken: a runtime's thread may still write."""
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.sink, inheritable=False)
        self._thread.join(_JOIN_TIMEOUT_S)

    def abandon(self) -> None:
        os.close(self._source)
        os.close(self.sink)

    def _run(self) -> None:
        while head := os.read(self._source, _HEAD.size):
            level, operation_id, external_id, id_bytes, message_bytes = _HEAD.unpack(head)
            body = os.read(self._source, id_bytes + message_bytes)
            labels = Labels(operation_id, external_id, body[:id_bytes].decode(errors="replace"))
            message = body[id_bytes:].decode(errors="replace")
            try:
                self.logger.log(logging.DEBUG + 10 * level, "%s", message, extra={"labels": labels})
            except Exception:
                traceback.print_exc()


_relay: _Relay | None = None
_settings = (-1, 100)


def set_logging(
    level: Literal["debug", "info", "warning", "error", "off"] | None = None,
    *,
    lines_per_second: int = 100,
    logger: logging.Logger | None = None,
) -> None:
    """For all runtimes of the process. The default level is `KVACTOR_LOG_LEVEL`, or "warning".

    Lines go to stderr, or to `logger`, whose records then have a `labels` attribute. Those that a
    slow logger has no room for are dropped. A forked child logs to stderr until it calls this.
    """
    global _relay, _settings
    if level is not None and level not in _LEVELS:
        raise invalid(f"the level is one of {', '.join(_LEVELS)}, not {level!r}")
    if not isinstance(logger, logging.Logger | logging.LoggerAdapter | None):
        raise invalid(f"logger must be a logging.Logger, not {logger!r}")
    rate = unsigned(lines_per_second, "lines_per_second", 32)
    _settings = (-1 if level is None else _LEVELS.index(level), rate)
    pipe = -1
    if logger is not None:
        _relay = _relay or _Relay(logger)
        _relay.logger = logger
        pipe = _relay.sink
    _native.log_to(*_settings, pipe)


def finish_logging() -> None:
    """For the exit: delivers the last records, and leaves no thread in the middle of a handler."""
    if relay := _back_to_stderr():
        relay.finish()


def _after_fork() -> None:
    if relay := _back_to_stderr():
        relay.abandon()


def _back_to_stderr() -> _Relay | None:
    global _relay
    relay, _relay = _relay, None
    if relay is not None:
        _native.log_to(*_settings, -1)
    return relay


os.register_at_fork(after_in_child=_after_fork)
