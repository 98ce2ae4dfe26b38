"""The runtime's log lines, on stderr or in `logging`."""

import logging
import os
import struct
import threading
from typing import Literal

from . import _native
from ._errors import Labels, invalid
from ._values import unsigned

_LEVELS = ("debug", "info", "warning", "error", "off")
_HEAD = struct.Struct("5Q")


class _Relay:
    """Reads the records that the runtime's threads write to a pipe. They never wait for it."""

    def __init__(self, logger: logging.Logger) -> None:
        self.logger = logger
        self._source, self.sink = os.pipe()
        os.set_blocking(self.sink, False)
        threading.Thread(target=self._run, name="kvactor-log", daemon=True).start()

    def _run(self) -> None:
        while head := os.read(self._source, _HEAD.size):
            level, operation_id, external_id, id_bytes, message_bytes = _HEAD.unpack(head)
            body = os.read(self._source, id_bytes + message_bytes)
            labels = Labels(operation_id, external_id, body[:id_bytes].decode(errors="replace"))
            message = body[id_bytes:].decode(errors="replace")
            self.logger.log(logging.DEBUG + 10 * level, "%s", message, extra={"labels": labels})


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
    rate = unsigned(lines_per_second, "lines_per_second", 32)
    _settings = (-1 if level is None else _LEVELS.index(level), rate)
    pipe = -1
    if logger is not None:
        _relay = _relay or _Relay(logger)
        _relay.logger = logger
        pipe = _relay.sink
    _native.log_to(*_settings, pipe)


def _after_fork() -> None:
    global _relay
    if _relay is not None:
        _relay = None
        _native.log_to(*_settings, -1)


os.register_at_fork(after_in_child=_after_fork)
