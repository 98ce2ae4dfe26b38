"""An embedded KV-cache runtime for LLM serving.

`kvactor.vllm`, `kvactor.sglang` and `kvactor.transformers` plug it into those engines. They are
imported by name, so that this package needs none of them.
"""

from . import _native
from ._buffers import Buffers, Gap, PagedLayout
from ._cache import Cache, CacheSpec, Part, WriteSession
from ._correlation import Correlation, OperationKind, Request
from ._errors import Code, Error, InvalidInput, Labels, Status, Timeout
from ._events import BlockEvent, BlockEvents, EventKind, Subscription
from ._log import set_logging
from ._operation import Load, Operation
from ._options import After, Options
from ._reports import Epoch, Flushed, Inspection, PartState, Report, Tier
from ._runtime import Runtime, effective_config
from ._spans import Span, Spans, Stage, to_chrome_trace
from ._statistics import Statistics

__version__ = _native.version()

__all__ = [
    "After",
    "BlockEvent",
    "BlockEvents",
    "Buffers",
    "Cache",
    "CacheSpec",
    "Code",
    "Correlation",
    "Epoch",
    "Error",
    "EventKind",
    "Flushed",
    "Gap",
    "Inspection",
    "InvalidInput",
    "Labels",
    "Load",
    "Operation",
    "OperationKind",
    "Options",
    "PagedLayout",
    "Part",
    "PartState",
    "Report",
    "Request",
    "Runtime",
    "Span",
    "Spans",
    "Stage",
    "Statistics",
    "Status",
    "Subscription",
    "Tier",
    "Timeout",
    "WriteSession",
    "effective_config",
    "set_logging",
    "to_chrome_trace",
]
