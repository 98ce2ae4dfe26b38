"""Warnings that every request could cause."""

import logging
import time

_QUIET_S = 10.0


class RareWarning:
    """Logs at most one line in ten seconds."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until_s = 0.0

    def __call__(self, message: str) -> None:
        if time.monotonic() >= self._quiet_until_s:
            self._quiet_until_s = time.monotonic() + _QUIET_S
            self._log.warning("kvactor: %s", message)
