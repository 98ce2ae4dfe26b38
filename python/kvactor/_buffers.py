"""The caller's side of a load or a save."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _native
from ._arrays import CPU, View, is_array, refuse, runs, view_of
from ._streams import GpuMemory, gpu_memory_of
from ._values import as_list, packed, unsigned

_SKIPPED = -2

Array: TypeAlias = Any
"""Any object with `__dlpack__` or the buffer protocol."""


@dataclass(frozen=True, slots=True)
class Gap:
    """In place of an array: bytes of a block that a load leaves out and a save stores as zeros."""

    size_bytes: int


class Buffers:
    """Memory for the blocks of one call. Calls also take arrays, and lists of them, directly."""

    def __init__(
        self, native: _native.Buffers, owner: object, read_only: bool, on_gpus: GpuMemory | None
    ) -> None:
        self._native = native
        self._owner = owner
        self._read_only = read_only
        self._on_gpus = on_gpus

    @staticmethod
    def from_addresses(
        addresses: Sequence[int],
        sizes: Sequence[int],
        blocks: int,
        *,
        gpu: int | None = None,
        owner: object = None,
    ) -> "Buffers":
        """Segments by address and size in bytes, equally many for each block.

        Nothing checks that the memory is yours. `owner` is kept alive while an operation uses it.
        """
        addresses, sizes = as_list(addresses, "addresses"), as_list(sizes, "sizes")
        count, blocks = len(addresses), unsigned(blocks, "blocks", 21)
        each = count // blocks if blocks else 0
        if len(sizes) != count or each * blocks != count:
            raise refuse(f"{count} addresses and {len(sizes)} sizes do not make {blocks} blocks")
        place = CPU if gpu is None else unsigned(gpu, "gpu", 15)
        native = _native.list_segments(
            packed(addresses, "addresses"),
            packed(sizes, "sizes"),
            packed([place], "gpu") * count,
            packed([each * (block + 1) for block in range(blocks)], "blocks"),
        )
        on_gpus = None if gpu is None else GpuMemory([place])
        return Buffers(native, owner, read_only=False, on_gpus=on_gpus)

    def __len__(self) -> int:
        return self._native.blocks()


class PagedLayout:
    """An engine's paged KV memory, described once. It keeps the arrays alive.

    A page holds one block: index `n` along `axis` of each array in turn, in row-major order.
    """

    def __init__(self, arrays: Iterable[Array | Gap], axis: int = 0) -> None:
        if not isinstance(axis, int):
            raise refuse(f"axis must be an int, not {axis!r}")
        given = [arrays] if is_array(arrays) else as_list(arrays, "arrays")
        items = [item if isinstance(item, Gap) else view_of(item) for item in given]
        self._views = [item for item in items if isinstance(item, View)]
        regions = []
        counts = set()
        for item in items:
            if isinstance(item, Gap):
                regions.append((0, 0, unsigned(item.size_bytes, "a gap's size"), _SKIPPED))
                continue
            others = list(item.axes)
            if not -len(others) <= axis < len(others):
                raise refuse(f"an array of {len(others)} dimensions has no axis {axis}")
            count, stride = others.pop(axis)
            if count == 0:
                raise refuse(f"an array has no pages along axis {axis}")
            counts.add(count)
            offsets, size = runs(others, item.item_bytes)
            stride = stride if count > 1 else size
            regions += [(item.address + at, stride, size, item.place) for at in offsets]
        if len(counts) != 1:
            raise refuse(f"the arrays must have one number of pages, but have {sorted(counts)}")
        self.page_count: int = counts.pop()
        self.page_bytes: int = sum(region[2] for region in regions)
        self._read_only = any(view.read_only for view in self._views)
        self._on_gpus = gpu_memory_of(self._views)
        self._native = _native.lay_out(regions, self.page_count)

    def select(self, block_ids: Iterable[int]) -> Buffers:
        """The pages with these ids, one for each key. The id of a skipped block is ignored."""
        native = self._native.select(packed(block_ids, "block_ids"))
        return Buffers(native, self, self._read_only, self._on_gpus)


BuffersLike: TypeAlias = Buffers | Array | Sequence[Array | Sequence[Array | Gap] | None]


def buffers_of(given: BuffersLike, blocks: int, *, writable: bool) -> Buffers:
    if isinstance(given, Buffers):
        buffers = given
    elif isinstance(given, PagedLayout):
        raise refuse("a PagedLayout has all pages: give the call its select(block_ids)")
    elif isinstance(given, list | tuple):
        buffers = _from_lists(given)
    else:
        buffers = _from_array(view_of(given), blocks)
    if writable and buffers._read_only:
        raise refuse("a load cannot write into read-only memory")
    return buffers


def _from_array(view: View, blocks: int) -> Buffers:
    each = view.size_bytes // max(blocks, 1)
    if each * blocks != view.size_bytes:
        raise refuse(f"{view.size_bytes} bytes are not {blocks} blocks of one size")
    if view.is_contiguous:
        regions = [(view.address, each, each, view.place)]
    elif view.axes[0].length == blocks:
        offsets, size = runs(view.axes[1:], view.item_bytes)
        stride = view.axes[0].stride_bytes if blocks > 1 else size
        regions = [(view.address + at, stride, size, view.place) for at in offsets]
    else:
        raise refuse(f"an array that is not contiguous needs its {blocks} blocks on its first axis")
    native = _native.lay_out(regions, blocks).select(packed(range(blocks), "blocks"))
    return Buffers(native, view.owner, view.read_only, gpu_memory_of([view]))


def _from_lists(blocks: Sequence[Any]) -> Buffers:
    views: list[View] = []
    addresses: list[int] = []
    sizes: list[int] = []
    places: list[int] = []
    ends = []
    for block in blocks:
        for item in block if isinstance(block, list | tuple) else [block]:
            if isinstance(item, Gap):
                addresses.append(0)
                sizes.append(unsigned(item.size_bytes, "a gap's size", 63))
                places.append(_SKIPPED)
            elif item is not None:
                views.append(view := view_of(item))
                offsets, size = runs(view.axes, view.item_bytes)
                addresses += [view.address + at for at in offsets]
                sizes += [size] * len(offsets)
                places += [view.place] * len(offsets)
        ends.append(len(addresses))
    columns = (packed(column, "segments") for column in (addresses, sizes, places, ends))
    read_only = any(view.read_only for view in views)
    return Buffers(_native.list_segments(*columns), views, read_only, gpu_memory_of(views))
