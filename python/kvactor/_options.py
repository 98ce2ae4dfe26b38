"""The keyword arguments that every call of a cache takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

from ._errors import invalid
from ._values import Seconds, as_list, unsigned


class HasStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class HasEvent(Protocol):
    @property
    def cuda_event(self) -> int: ...


@dataclass(frozen=True, slots=True)
class After:
    """What a copy waits for, as a raw CUDA handle. `After()` is nothing: the buffers are ready."""

    stream: int | None = None
    event: int | None = None


class Options(TypedDict, total=False):
    """docs/api.md explains each. None is the same as leaving one out."""

    timeout: Seconds | None
    """Seconds from the call on. `math.inf` is no deadline."""
    when_full: Literal["wait", "refuse"] | None
    skip: int | Sequence[bool] | None
    """The number of leading blocks to skip, or a flag for each key."""
    parts: Sequence[str] | None
    groups: Sequence[str] | None
    after: After | HasStream | HasEvent | None
    """Such as a `torch.cuda.Stream` or `Event`. By default, the current and default streams."""
    trace_id: str | None
    external_id: int | None
    reuse: bool | None
    """For `save` and `begin_write`: whether a later request is likely to continue this chain."""
    more_follows: bool | None
    """For the same calls: a later call of this request will name the chain again."""
    hit_blocks: int | None
    """For that last call: how many leading blocks the request had found in the cache."""
    retainer: str | None
    """For `retain` and `release`: who retains. A release ends only this retainer's retention."""


# The extension converts the options. It calls these two for the values that take Python to read.


def mask_of(skip: Any) -> int | list[bool]:
    skip = skip.tolist() if hasattr(skip, "tolist") else skip
    if type(skip) is int:
        return skip
    flags = as_list(skip, "skip")
    if not all(isinstance(flag, bool) for flag in flags):
        raise invalid("skip is a number of leading blocks, or a bool for each key")
    return flags


def handles_of(after: Any) -> tuple[int | None, int | None]:
    """The raw stream and the raw event that `after` names. At most one is not None."""
    if hasattr(after, "cuda_event"):
        after = After(event=after.cuda_event)
    elif not isinstance(after, After):
        after = After(stream=stream_handle(after))
    if after.stream is not None and after.event is not None:
        raise invalid("after takes a stream or an event, not both")
    stream = None if after.stream is None else unsigned(after.stream, "a stream")
    event = None if after.event is None else unsigned(after.event, "an event")
    return stream, event


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return unsigned(stream.__cuda_stream__()[1], "a stream")
    if hasattr(stream, "cuda_stream"):
        return unsigned(stream.cuda_stream, "a stream")
    if isinstance(stream, After) and stream.stream is not None:
        return unsigned(stream.stream, "a stream")
    raise invalid(f"{stream!r} is no CUDA stream; give a raw handle as After(stream=handle)")
