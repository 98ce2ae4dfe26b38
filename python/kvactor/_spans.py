"""Where operations spend their time."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _native
from ._errors import Code, Labels, invalid

if TYPE_CHECKING:
    from ._native import SpanFields


class Stage(enum.IntEnum):
    OPERATION = 0
    ADMISSION = 1
    LOOKUP = 2
    DISK = 3
    NETWORK = 4
    COPY = 5


@dataclass(frozen=True, slots=True)
class Span:
    """One step of an operation on one node."""

    stage: Stage
    name: str
    actor: str
    labels: Labels
    node: int
    start_ns: int
    """As from `time.time_ns`."""
    duration_ns: int
    code: Code


@dataclass(frozen=True, slots=True)
class Spans:
    spans: list[Span]
    lost: int
    """How many spans before these were dropped for lack of room."""


def spans_of(fields: "list[SpanFields]", lost: int) -> Spans:
    spans = [Span(Stage(f[0]), *f[1:3], Labels(*f[3:6]), *f[6:9], Code(f[9])) for f in fields]
    return Spans(spans, lost)


def to_chrome_trace(spans: Spans | Iterable[Span]) -> str:
    """Chrome's trace JSON, which Perfetto opens. The spans may be from several nodes."""
    try:
        fields = list(map(_fields, spans.spans if isinstance(spans, Spans) else spans))
        return _native.chrome_trace(fields)
    except (AttributeError, TypeError):
        raise invalid("spans must be Span objects, with fields like a runtime's") from None


def _fields(span: Span) -> "SpanFields":
    labels = span.labels.operation_id, span.labels.external_id, span.labels.trace_id
    times = span.start_ns, span.duration_ns
    return (span.stage.value, span.name, span.actor, *labels, span.node, *times, span.code.value)
