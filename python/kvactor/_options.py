"""The keyword arguments that every call of a cache takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

from . import _native
from ._errors import invalid
from ._values import Seconds, as_list, nanoseconds, text, unsigned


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


def options_of(given: Options) -> _native.Options:
    options = _native.Options()
    value: Any
    for name, value in given.items():
        if name not in Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {known}")
        if value is None:
            continue
        match name:
            case "timeout":
                options.timeout(nanoseconds(value, name))
            case "when_full" if value == "refuse":
                options.refuse_when_full()
            case "when_full" if value != "wait":
                raise invalid(f"when_full is 'wait' or 'refuse', not {value!r}")
            case "skip":
                _set_skip(options, value)
            case "parts":
                options.parts([text(part, "a part") for part in as_list(value, name)])
            case "groups":
                options.groups([text(group, "a group") for group in as_list(value, name)])
            case "after":
                _set_after(options, value)
            case "trace_id":
                options.trace_id(text(value, name))
            case "external_id":
                options.external_id(unsigned(value, name))
    return options


def _set_skip(options: _native.Options, skip: Any) -> None:
    skip = skip.tolist() if hasattr(skip, "tolist") else skip
    if type(skip) is int:
        options.skip_first(unsigned(skip, "skip"))
        return
    flags = as_list(skip, "skip")
    if not all(isinstance(flag, bool) for flag in flags):
        raise invalid("skip is a number of leading blocks, or a bool for each key")
    options.skip(flags)


def _set_after(options: _native.Options, after: Any) -> None:
    if hasattr(after, "cuda_event"):
        after = After(event=after.cuda_event)
    elif not isinstance(after, After):
        after = After(stream=stream_handle(after))
    if after.stream is not None and after.event is not None:
        raise invalid("after takes a stream or an event, not both")
    if after.stream is not None:
        options.after_stream(unsigned(after.stream, "a stream"))
    elif after.event is not None:
        options.after_event(unsigned(after.event, "an event"))
    else:
        options.after_nothing()


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return unsigned(stream.__cuda_stream__()[1], "a stream")
    if hasattr(stream, "cuda_stream"):
        return unsigned(stream.cuda_stream, "a stream")
    if isinstance(stream, After) and stream.stream is not None:
        return unsigned(stream.stream, "a stream")
    raise invalid(f"{stream!r} is no CUDA stream; give a raw handle as After(stream=handle)")
