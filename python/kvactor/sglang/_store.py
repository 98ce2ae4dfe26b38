"""One host pool's cache."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from .._buffers import BuffersLike
from .._cache import Cache, CacheSpec, Part
from .._errors import Code, Status, error_for
from .._node import Node
from .._operation import Operation
from .._reports import Report
from ._identity import Identity
from ._pages import Pages
from ._stats import CallStats

# Each skipped block of a chain needs placeholders, so only the end of a very long chain is passed.
_MOST_PLACEHOLDERS = 1 << 18


class Store:
    """Loads and saves the pages of one host pool.

    Its calls block, and return a flag for each hash. They raise if their arguments are wrong.
    """

    def __init__(
        self, name: str, pages: Pages, node: Node, identity: Identity, stats: CallStats
    ) -> None:
        self.pages = pages
        self._identity = identity
        self._stats = stats
        self._node = node
        self._spec = CacheSpec(
            model=identity.model,
            dtype=str(pages.pool.dtype),
            layout=identity.layout(name, pages.pool, [pages.direct, *pages.run_sizes]),
            block_tokens=pages.tokens,
            # A pool that only numbers the pages of others stores a byte, to mark each as saved.
            parts=(Part("page", pages.size_bytes or 1),),
        )
        node.open(self._spec)

    @property
    def cache(self) -> Cache:
        if (cache := self._node.cache(self._spec)) is None:
            raise error_for(Status(Code.UNREACHABLE, "this rank's runtime has not started yet"))
        return cache

    def count_prefix(self, hashes: Sequence[str]) -> int:
        return leading(self._done("match", self.cache.match(self._identity.keys(hashes))))

    def find(self, hashes: Sequence[str]) -> list[bool]:
        return self._done("match", self.cache.match(self._identity.keys(hashes), "batch"))

    def load(self, hashes: Sequence[str], indices: Any) -> list[bool]:
        if self.pages.direct:
            return self._load(hashes, self.pages.in_place(indices, len(hashes)))
        pool = self.pages.pool
        starts = self.pages.starts(indices, len(hashes))
        flats = [pool.get_dummy_flat_data_page() for _ in starts]
        loaded = self.load_flat(hashes, flats)
        for start, flat, done in zip(starts, flats, loaded, strict=True):
            if done:
                pool.set_from_flat_data_page(start, flat)
        return loaded

    def save(self, hashes: Sequence[str], indices: Any, before: Sequence[str]) -> list[bool]:
        """`before` is the chain that leads to `hashes`, which eviction learns from."""
        if not self.pages.direct:
            starts = self.pages.starts(indices, len(hashes))
            flats = [self.pages.pool.get_data_page(start, flat=True) for start in starts]
            return self.save_flat(hashes, flats, before)
        before = before[max(len(before) - _MOST_PLACEHOLDERS // len(self.pages.run_sizes), 0) :]
        return self._save(hashes, self.pages.in_place(indices, len(hashes), len(before)), before)

    def load_flat(self, hashes: Sequence[str], flats: Sequence[Any]) -> list[bool]:
        return self._load(hashes, list(map(self._bytes, flats)))

    def save_flat(
        self, hashes: Sequence[str], flats: Sequence[Any], before: Sequence[str] = ()
    ) -> list[bool]:
        return self._save(hashes, [None] * len(before) + list(map(self._bytes, flats)), before)

    def _bytes(self, flat: Any) -> Any:
        return flat.view(torch.uint8) if self.pages.size_bytes else bytearray(1)

    def _load(self, hashes: Sequence[str], buffers: BuffersLike) -> list[bool]:
        began = time.perf_counter()
        return self._copied("load", began, self.cache.load(self._identity.keys(hashes), buffers))

    def _save(
        self, hashes: Sequence[str], buffers: BuffersLike, before: Sequence[str]
    ) -> list[bool]:
        began = time.perf_counter()
        saving = self.cache.save(self._identity.keys([*before, *hashes]), buffers, skip=len(before))
        return self._copied("save", began, saving)[len(before) :]

    def _copied(self, kind: str, began: float, operation: Operation[Report]) -> list[bool]:
        if count := operation.wait(check=False).count(Code.OK):
            seconds = time.perf_counter() - began
            self._stats.copied(kind, count, count * self.pages.size_bytes / seconds)
        return self._done(kind, operation)

    def _done(self, kind: str, operation: Operation[Report]) -> list[bool]:
        codes = operation.wait(check=False).codes
        status = operation.status()
        # The status names only the first block that failed, and a miss is no fault.
        faults = (code for code in (status.code, *codes) if code.is_failure and code != Code.MISS)
        if fault := next(faults, None):
            self._stats.fail(kind, fault, status.message if fault == status.code else "")
        if kind == "save":
            return [not code.is_failure for code in codes]
        return [code == Code.OK for code in codes]


def leading(flags: Sequence[bool]) -> int:
    return flags.index(False) if False in flags else len(flags)
