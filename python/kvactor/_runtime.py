"""Starting, configuring and stopping a runtime."""

import atexit
import json
import operator
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, SupportsIndex, TypeAlias

from . import _native
from ._cache import Cache, CacheSpec, Part
from ._correlation import Correlation
from ._errors import Code, invalid
from ._log import finish_logging
from ._secrets import Secret, with_secrets_shown
from ._spans import Spans, spans_of
from ._statistics import Cluster, Disk, Hits, Memory, Statistics, Store
from ._values import as_list, check_callable, nanoseconds, text, unsigned, weakly

Table: TypeAlias = Mapping[str, Any]
File: TypeAlias = str | os.PathLike[str] | None

_running: "set[weakref.ref[Runtime]]" = set()


class Runtime:
    """Owns the pool and the actors. It runs until it is closed or nothing refers to it.

    The tables of docs/configuration.md are given in one mapping, or as keywords:
    `Runtime(memory={"size": "8GiB"})`. They override the `KVACTOR_` variables and the `file`,
    neither of which is read if `standalone` is set.
    """

    def __init__(
        self,
        config: Mapping[str, Table] | None = None,
        *,
        file: File = None,
        standalone: bool = False,
        **tables: Table,
    ) -> None:
        self._native = _native.start(_config(config, tables, file, standalone))
        self.correlation = Correlation(self._native.correlation())
        self._sink: object = None
        _running.add(weakref.ref(self, _running.discard))

    def open(
        self,
        *,
        model: str,
        dtype: str,
        block_tokens: int,
        parts: Sequence[Part],
        revision: str = "",
        layout: str = "",
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> Cache:
        """Caches that differ in any argument but `groups` never share a block."""
        parts = as_list(parts, "parts")
        if not isinstance(groups, Mapping | None):
            raise invalid(f"groups maps each group's name to those of its parts, not {groups!r}")
        members = {
            text(name, "a group's name"): [text(part, "a part") for part in as_list(names, name)]
            for name, names in (groups or {}).items()
        }
        native = self._native.open(
            text(model, "model"),
            text(revision, "revision"),
            text(dtype, "dtype"),
            text(layout, "layout"),
            unsigned(block_tokens, "block_tokens", 32),
            list(map(_part_fields, parts)),
            list(members.items()),
        )
        spec = CacheSpec(
            model=model,
            block_tokens=block_tokens,
            parts=tuple(parts),
            revision=revision,
            dtype=dtype,
            layout=layout,
            groups=members,
        )
        return Cache(native, spec, self)

    def prepare_gpu(self, index: int) -> None:
        """Pins the pool and sets up this GPU's copies, or raises why it cannot be used."""
        self._native.prepare_gpu(unsigned(index, "the GPU's index", 15))

    def statistics(self) -> Statistics:
        hits, disk, cluster, memory, store = self._native.statistics()
        return Statistics(
            Hits(*hits), Disk(*disk), Cluster(*cluster), Memory(*memory), Store(*store)
        )

    def metrics(self) -> str:
        """This node's metrics, in Prometheus's text format."""
        return self._native.metrics()

    def start_tracing(
        self, capacity: int = 65_536, sink: Callable[[Spans], object] | None = None
    ) -> None:
        """Starts buffering the newest spans. A `sink` gets them within 100 ms, like a callback."""
        if sink is not None:
            check_callable(sink, "the sink")
        relay = None if sink is None else lambda fields, lost: sink(spans_of(fields, lost))
        self._native.start_tracing(unsigned(capacity, "capacity"), weakly(relay) if relay else None)
        self._sink = relay

    def take_spans(self) -> Spans:
        return spans_of(*self._native.take_spans())

    def stop_tracing(self) -> Spans:
        """Stops tracing, and returns the spans that are left in the buffer."""
        return spans_of(*self._native.stop_tracing())

    def close(self) -> None:
        """Ends every operation with `SHUT_DOWN`, runs the callbacks, and frees pool and threads."""
        self._native.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def effective_config(
    config: Mapping[str, Table] | None = None, *, file: File = None, **tables: Table
) -> dict[str, dict[str, Any]]:
    """What `Runtime` would use with these arguments, with sizes in bytes.

    Start a changed copy with `standalone=True`, so that a key that you delete stays unset.
    A key in the OBJ backend's table prints as "<hidden>", and still works in such a copy.
    """
    printed, parameters = _config(config, tables, file, False).effective()
    whole: dict[str, dict[str, Any]] = json.loads(printed)
    for backend, name, value in parameters:
        if whole["backends"][backend][name] != value:
            whole["backends"][backend][name] = Secret(value)
    return whole


def _config(
    config: Mapping[str, Table] | None, tables: dict[str, Table], file: File, standalone: bool
) -> _native.Config:
    if not isinstance(config, Mapping | None):
        message = f"the configuration is a mapping of tables, not {config!r}; a path goes in file="
        raise invalid(message, Code.INVALID_CONFIG)
    if twice := tables.keys() & (config or {}).keys():
        raise invalid(f"the table {min(twice)} is given twice", Code.INVALID_CONFIG)
    try:
        encoded = json.dumps(
            with_secrets_shown({**(config or {}), **tables}), default=_json_value, allow_nan=False
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(f"the configuration is not valid: {error}", Code.INVALID_CONFIG) from None
    return _native.config_of(encoded, os.fsencode(file or ""), bool(standalone))


def _json_value(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return f"{nanoseconds(value, 'a timeout')}ns"
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SupportsIndex):
        return operator.index(value)
    raise TypeError(f"{value!r} is no text, number, path or timedelta")


def _part_fields(part: Part) -> tuple[str, int, int]:
    if not isinstance(part, Part):
        raise invalid(f"parts must be kvactor.Part objects, not {part!r}")
    size_bytes = unsigned(part.size_bytes, "a part's size")
    return text(part.name, "a part's name"), size_bytes, unsigned(part.layers, "layers", 32)


@atexit.register
def _close_all() -> None:
    """Closes every runtime at exit, while callbacks can still run and buffers still exist."""
    try:
        for reference in list(_running):
            if (runtime := reference()) is not None:
                runtime.close()
        finish_logging()
    finally:
        _native.detach()
