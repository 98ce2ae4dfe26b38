"""Names the cause when a plug-in does not fit the version of its engine."""

import contextlib
import re
from collections.abc import Iterator

from ._errors import Code, invalid


@contextlib.contextmanager
def supported_engine(engine: str, found: str, *, oldest: str, newest: str) -> Iterator[None]:
    """Surrounds a plug-in's imports. A newer engine is refused only if it lacks what they need."""
    # A build from source may have no release number. Such a build is not refused.
    if (0, 1, 0) < _release(found) < _release(oldest):
        raise invalid(
            f"kvactor needs {engine} {oldest} or later, and this is {engine} {found}. "
            f"Upgrade {engine}, or start it without kvactor",
            Code.INVALID_CONFIG,
        )
    try:
        yield
    except (ImportError, AttributeError) as error:
        if _release(oldest) <= _release(found) <= _release(newest):
            raise
        raise invalid(
            f"kvactor supports {engine} {oldest} to {newest}, and cannot use {engine} {found}: "
            f"{error}. Upgrade kvactor, or install one of those versions",
            Code.INVALID_CONFIG,
        ) from error


def _release(version: str) -> tuple[int, ...]:
    numbers = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(int(number or 0) for number in numbers.groups()) if numbers else ()
