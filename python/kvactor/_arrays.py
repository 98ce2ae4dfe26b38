"""The memory of a DLPack or buffer object, as runs of bytes."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from . import _native
from ._errors import Code, Error, invalid
from ._values import unsigned

CPU = -1
"""A place, which says where memory is, is either this or a GPU's index."""

_MOST_RUNS = 1 << 20

# DLPack's device types and flags.
_HOST_DEVICES = (1, 3)  # CPU, and pinned by CUDA
_GPU_DEVICES = (2, 13)  # CUDA, and managed
_READ_ONLY = 1
_IS_COPIED = 2


class Axis(NamedTuple):
    length: int
    stride_bytes: int


class View(NamedTuple):
    owner: object
    """While this object lives, the memory stays valid and a buffer object cannot be resized."""
    address: int
    axes: list[Axis]
    item_bytes: int
    place: int
    read_only: bool
    array: Any = None
    """The DLPack object that gave the memory."""

    @property
    def size_bytes(self) -> int:
        return self.item_bytes * math.prod(axis.length for axis in self.axes)

    @property
    def is_contiguous(self) -> bool:
        return self.size_bytes == 0 or not _peel(self.axes, self.item_bytes)[0]


def refuse(message: str) -> Error:
    return invalid(message, Code.INVALID_BUFFERS)


def is_array(candidate: object) -> bool:
    if hasattr(candidate, "__dlpack__"):
        return True
    try:
        memoryview(candidate).release()  # type: ignore[arg-type]
    except TypeError:
        return False
    except (ValueError, BufferError):
        # A closed buffer is still an array, and `view_of` will refuse it.
        pass
    return True


def view_of(array: Any) -> View:
    """Describes an array's memory, without copying it."""
    try:
        buffer = memoryview(array)
        view = _buffer_view(buffer)
    except (TypeError, ValueError, BufferError) as error:
        kind = type(array).__name__
        if hasattr(array, "__dlpack__"):
            view = _dlpack_view(array)
        elif isinstance(error, TypeError):
            raise refuse(f"a {kind} is neither a DLPack nor a buffer object") from None
        else:
            raise refuse(f"the {kind} does not give its memory: {error}") from None
    else:
        # The names of a struct's fields stand between colons.
        if "O" in buffer.format and "O" in re.sub(":[^:]*:", "", buffer.format):
            raise refuse("an array of Python objects holds pointers, not data")
    _check_strides(view)
    return view


def _buffer_view(buffer: memoryview) -> View:
    axes = list(map(Axis, buffer.shape or (), buffer.strides or ()))
    return View(buffer, _native.address_of(buffer), axes, buffer.itemsize, CPU, buffer.readonly)


def export(array: Any, **options: object) -> object:
    """Gives a DLPack capsule, with the newest protocol that the array knows."""
    try:
        try:
            return array.__dlpack__(max_version=(1, 0), copy=False, **options)
        except TypeError:
            return array.__dlpack__(**options)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise refuse(f"the {type(array).__name__} does not give its memory: {error}") from error


def _dlpack_view(array: Any) -> View:
    capsule = export(array)
    address, shape, strides, bits, device, index, flags = _native.read_capsule(capsule)
    if flags & _IS_COPIED:
        raise refuse(f"the {type(array).__name__} gives only a copy of its memory")
    if bits == 0 or bits % 8:
        raise refuse(f"items of {bits} bits have no byte address: view them as uint8")
    if device not in _HOST_DEVICES + _GPU_DEVICES:
        message = f"DLPack's device type {device} is neither CPU nor CUDA memory"
        raise invalid(message, Code.UNSUPPORTED_MEMORY_TYPE)
    strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    axes = [Axis(length, step * bits // 8) for length, step in zip(shape, strides, strict=True)]
    place = unsigned(index, "a GPU's index", 15) if device in _GPU_DEVICES else CPU
    return View(capsule, address, axes, bits // 8, place, bool(flags & _READ_ONLY), array)


def _check_strides(view: View) -> None:
    """Refuses overlapping items: each axis must step over all that the finer axes reach."""
    if view.size_bytes == 0:
        return
    reach = view.item_bytes
    for length, stride in sorted(view.axes, key=lambda axis: axis.stride_bytes):
        if length > 1 and stride < reach:
            raise refuse(f"{_describe(view.axes)} run backwards, repeat or overlap")
        reach += (length - 1) * stride


def _describe(axes: Sequence[Axis]) -> str:
    shape, strides = zip(*axes, strict=True)
    return f"strides of {strides} bytes, in shape {shape},"


def _peel(axes: Sequence[Axis], item_bytes: int) -> tuple[list[Axis], int]:
    """Splits off the dense run that the last axes form. Returns the other axes, and its size."""
    outer = [axis for axis in axes if axis.length != 1]
    size = item_bytes
    while outer and outer[-1].stride_bytes == size:
        size *= outer.pop().length
    return outer, size


def runs(axes: Sequence[Axis], item_bytes: int) -> tuple[list[int], int]:
    """The offsets of the dense runs that hold the items in row-major order, and their one size."""
    if item_bytes == 0 or any(axis.length == 0 for axis in axes):
        return [], 0
    if axes and axes[-1].length > 1 and axes[-1].stride_bytes != item_bytes:
        raise refuse(f"{_describe(axes)} leave gaps in the last axis: make it contiguous")
    outer, size = _peel(axes, item_bytes)
    if math.prod(axis.length for axis in outer) > _MOST_RUNS:
        raise refuse(f"{_describe(axes)} make more than {_MOST_RUNS} runs")
    steps = (range(0, length * stride, stride) for length, stride in outer)
    return list(map(sum, itertools.product(*steps))), size


def overlap(spans: Iterable[tuple[Any, int, int]]) -> bool:
    """Whether two spans of one kind share a byte. Each is its kind, its address and its size."""
    return any(
        kind == next_kind and address + size > next_address
        for (kind, address, size), (next_kind, next_address, _) in itertools.pairwise(sorted(spans))
    )
