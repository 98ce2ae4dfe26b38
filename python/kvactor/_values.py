"""Callers' numbers, durations, keys and functions, checked and ready for the extension."""

import math
import numbers
import operator
import weakref
from array import array
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, SupportsIndex, TypeAlias

from ._errors import invalid

Seconds: TypeAlias = float | timedelta
Keys: TypeAlias = Iterable[bytes | int]

FOREVER_NS = 2**63 - 1


def nanoseconds(duration: Seconds, name: str) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float | numbers.Real) or not seconds >= 0:
        raise invalid(f"{name} is seconds from 0 on or a timedelta, not {duration!r}")
    return min(math.ceil(float(min(seconds, FOREVER_NS)) * 1e9), FOREVER_NS)


def unsigned(number: SupportsIndex, name: str, bits: int = 64) -> int:
    try:
        value = operator.index(number)
    except TypeError:
        value = -1
    if not 0 <= value < 1 << bits:
        raise invalid(f"{name} is an int from 0 to 2**{bits} - 1, not {number!r}")
    return value


def as_list(values: Any, name: str) -> list[Any]:
    """Converts a sequence to a list. Arrays give their items fastest through `tolist`."""
    items = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(items, str | bytes | bytearray) or not isinstance(items, Iterable):
        raise invalid(f"{name} must be a sequence, not one {type(items).__name__}")
    return items if isinstance(items, list) else list(items)


def packed(integers: Iterable[int], name: str) -> bytes:
    try:
        return array("q", as_list(integers, name)).tobytes()
    except (TypeError, OverflowError) as error:
        raise invalid(f"{name} must be a flat sequence of 64-bit ints: {error}") from None


def text(value: str, name: str) -> str:
    if not isinstance(value, str):
        raise invalid(f"{name} must be a str, not {value!r}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise invalid(f"{name} is not valid Unicode: {value!r}") from None
    return value


def check_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {function!r}")


def weakly(function: Callable[..., Any]) -> Callable[..., Any]:
    """A weak wrapper for the extension to keep, since the collector sees no cycle through it."""
    reference = weakref.ref(function)
    return lambda *arguments: alive(*arguments) if (alive := reference()) else None
