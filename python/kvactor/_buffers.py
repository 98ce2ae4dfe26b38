"""The caller's side of a load or a save."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._arrays import CPU, View, is_array, overlap, refuse, runs, view_of
from ._streams import GpuMemory, gpu_memory_of
from ._values import as_list, unsigned

_SKIPPED = -2

Array: TypeAlias = Any
"""Any object with `__dlpack__` or the buffer protocol."""


@dataclass(frozen=True, slots=True)
class Gap:
    """In place of an array: bytes of a block that a load leaves out and a save stores as zeros."""

    size_bytes: int


class Arrays(NamedTuple):
    """What a call must know about the memory behind some buffers."""

    owner: object
    """While this object lives, the memory stays valid."""
    read_only: bool = False
    overlap: bool = False
    """Whether a load would write to some byte twice."""
    on_gpus: GpuMemory | None = None


def _arrays_of(views: Sequence[View], *, overlapping: bool = False) -> Arrays:
    return Arrays(views, any(view.read_only for view in views), overlapping, gpu_memory_of(views))


class Buffers(_native.Segments):
    """Memory for the blocks of one call. Calls also take arrays, and lists of them, directly."""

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
        ends = [each * (block + 1) for block in range(blocks)]
        on_gpus = None if gpu is None else GpuMemory([place])
        return Buffers(addresses, sizes, [place] * count, ends, Arrays(owner, on_gpus=on_gpus))


class PagedLayout(_native.Pages):
    """An engine's paged KV memory, described once. It keeps the arrays alive.

    A page holds one block: index `n` along `axis` of each array in turn, in row-major order.
    """

    def __init__(self, arrays: Iterable[Array | Gap], axis: int = 0) -> None:
        if not isinstance(axis, int):
            raise refuse(f"axis must be an int, not {axis!r}")
        given = [arrays] if is_array(arrays) else as_list(arrays, "arrays")
        items = [item if isinstance(item, Gap) else view_of(item) for item in given]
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
        # Regions with one stride that overlap in the first page do so in every page.
        overlapping = overlap(
            ((place, stride if self.page_count > 1 else 0), address, size)
            for address, stride, size, place in regions
            if place != _SKIPPED
        )
        views = [item for item in items if isinstance(item, View)]
        super().__init__(regions, self.page_count, _arrays_of(views, overlapping=overlapping))


BuffersLike: TypeAlias = Buffers | Array | Sequence[Array | Sequence[Array | Gap] | None]


def buffers_of(given: BuffersLike, blocks: int, filled: Container[int]) -> Buffers:
    """For the extension, which itself takes `Buffers` and one contiguous buffer object.

    `filled` has the positions of the blocks that the call writes to.
    """
    if isinstance(given, PagedLayout):
        raise refuse("a PagedLayout has all pages: give the call its select(block_ids)")
    if isinstance(given, list | tuple):
        return _from_lists(given, filled)
    return _from_array(view_of(given), blocks)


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
    return _native.Pages(regions, blocks, _arrays_of([view])).select(range(blocks))


def _from_lists(blocks: Sequence[Any], filled: Container[int]) -> Buffers:
    views: list[View] = []
    addresses: list[int] = []
    sizes: list[int] = []
    places: list[int] = []
    ends = []
    written: list[tuple[int, int, int]] = []
    for position, block in enumerate(blocks):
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
                if position in filled:
                    written += [(view.place, view.address + at, size) for at in offsets]
        ends.append(len(addresses))
    return Buffers(addresses, sizes, places, ends, _arrays_of(views, overlapping=overlap(written)))
