"""Refuses an engine that is too old, before an import from it fails with a bare traceback."""

import re

from ._errors import Code, invalid


def require_version(engine: str, found: str, oldest: str) -> None:
    """A build from source may have no release number. Such a build is not refused."""
    if (0, 1, 0) < _release(found) < _release(oldest):
        raise invalid(
            f"kvactor needs {engine} {oldest} or later, and this is {engine} {found}. "
            f"Upgrade {engine}, or start it without kvactor",
            Code.INVALID_CONFIG,
        )


def _release(version: str) -> tuple[int, ...]:
    numbers = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(int(number or 0) for number in numbers.groups()) if numbers else ()
