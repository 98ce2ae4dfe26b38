"""Where the pages of one of SGLang's host pools are."""

from collections.abc import Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost

from .._arrays import refuse
from .._buffers import Buffers

_LAYOUTS = ("layer_first", "page_first", "page_first_direct", "page_head")


def check_layout(subject: str, layout: object) -> None:
    if layout not in _LAYOUTS:
        raise refuse(f"{subject} has the layout {layout!r}; kvactor knows {', '.join(_LAYOUTS)}")


class Pages:
    """The memory layout of one host pool's pages.

    A page is stored as the bytes of the pool's own flat page, in their order. If `direct` is set
    they are copied in place, and otherwise through a flat tensor.
    """

    def __init__(self, name: str, pool: Any, *, try_direct: bool) -> None:
        self.pool = pool
        self._name = f"the host pool {name!r} ({type(pool).__name__})"
        check_layout(self._name, layout := getattr(pool, "layout", None))
        self.tokens = int(getattr(pool, "storage_page_span", None) or pool.page_size)
        self._alternates = isinstance(pool, MHATokenToKVPoolHost) and layout == "layer_first"
        self.run_sizes = self._probe_runs() if try_direct else []
        self.direct = bool(self.run_sizes)
        self.size_bytes = sum(self.run_sizes) if self.direct else self._probe_flat()

    def starts(self, indices: Any, count: int) -> list[int]:
        """Checks that `indices` are `count` whole pages: the pool computes addresses blindly."""
        if indices is None or indices.numel() != count * self.tokens:
            given = 0 if indices is None else indices.numel()
            raise refuse(f"{given} indices are not {count} pages of {self.tokens} in {self._name}")
        rows = indices.cpu().reshape(count, self.tokens)
        if not torch.equal(rows, rows[:, :1] // self.tokens * self.tokens + self._first_page()):
            raise refuse(f"the indices do not make whole pages of {self._name}")
        starts: list[int] = rows[:, 0].tolist()
        if min(starts) < 0 or max(starts) + self.tokens > self.pool.size:
            raise refuse(f"an index is outside the {self.pool.size} slots of {self._name}")
        if len(set(starts)) != count:
            raise refuse(f"a page of {self._name} is given twice")
        return starts

    def in_place(self, indices: Any, count: int, skipped: int = 0) -> Buffers:
        """Buffers for `count` pages, after placeholders for `skipped` blocks."""
        self.starts(indices, count)
        addresses, sizes = self._runs(indices)
        if sizes != self.run_sizes * count:
            raise refuse(f"the pages of {self._name} have changed their shape")
        unused = [0] * (skipped * len(self.run_sizes))
        return Buffers.from_addresses(
            unused + addresses, unused + sizes, skipped + count, owner=self.pool
        )

    def _first_page(self) -> Any:
        return torch.arange(self.tokens)

    def _runs(self, indices: Any) -> tuple[list[int], list[int]]:
        addresses, sizes = map(_flatten, self.pool.get_page_buffer_meta(indices) or ([], []))
        if self._alternates:
            # The pool lists K and V layer by layer, where its flat page has every K first.
            each = 2 * self.pool.layer_num
            order = [*range(0, each, 2), *range(1, each, 2)]
            places = [start + at for start in range(0, len(addresses), each) for at in order]
            return [addresses[at] for at in places], [sizes[at] for at in places]
        return addresses, sizes

    def _probe_runs(self) -> list[int]:
        try:
            return self._runs(self._first_page())[1]
        except (AttributeError, NotImplementedError, ValueError):
            return []  # Some pools have no addresses to give, or none in this layout.

    def _probe_flat(self) -> int:
        try:
            return int(self.pool.get_data_page(0, flat=True).nbytes)
        except Exception as error:
            message = f"{self._name} does not give its pages: {error}. Is interface_v1 set?"
            raise refuse(message) from error


def _flatten(items: Sequence[Any]) -> list[int]:
    """Pools with scales give a list for each tensor: its values, then its scales."""
    if items and isinstance(items[0], list | tuple):
        return [number for item in items for number in item]
    return list(items)
