"""The engine's side of every transfer: model shapes, and paged memory with known contents."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ids: TypeAlias = NDArray[np.int64]
Memory: TypeAlias = NDArray[np.uint64]

# LMCache's default chunk. Prefixes are multiples of it, so that everybody moves the same bytes.
CHUNK_TOKENS = 256


class Shape(NamedTuple):
    model: str
    layers: int
    layer_bytes: int
    block_tokens: int

    @property
    def block_bytes(self) -> int:
        return self.layers * self.layer_bytes

    @property
    def chunk_blocks(self) -> int:
        return CHUNK_TOKENS // self.block_tokens

    def blocks_in(self, size_bytes: int) -> int:
        """Of the whole chunks that come nearest to that size, and at least one."""
        return max(round(size_bytes / self.block_bytes / self.chunk_blocks), 1) * self.chunk_blocks


# Those of shapes.hpp.
SHAPES = {
    shape.model: shape
    for shape in (
        Shape("llama-3-8b", 32, 64 << 10, 16),
        Shape("qwen2.5-7b", 28, 32 << 10, 16),
        Shape("llama-3-70b-tp8", 80, 8 << 10, 16),
        Shape("deepseek-v3", 61, 72 << 10, 64),
    )
}
SMALL = Shape("small", 1, 4 << 10, 16)


class WrongAnswer(Exception):
    """A store gave other bytes, or another count, than it was given."""


def aligned(size_bytes: int) -> Memory:
    """Private memory that starts at a huge page. numpy asks the kernel for those."""
    alignment = 2 << 20
    raw = np.empty(size_bytes + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + size_bytes].view(np.uint64)


def paged(memory: Memory, shape: Shape, pages: int) -> Memory:
    """The start of `memory`, indexed by layer, page and word."""
    return memory[: pages * shape.block_bytes // 8].reshape(shape.layers, pages, -1)


def addresses(layers: Memory) -> Ids:
    """Of every segment, indexed by page and layer."""
    layer, page, _ = layers.strides
    offsets = np.arange(layers.shape[1])[:, None] * page + np.arange(layers.shape[0]) * layer
    return (offsets + layers.ctypes.data).astype(np.int64)


class Pages:
    """No two words of any two prefixes are the same, so stale and misplaced bytes show too."""

    def __init__(self, layers: Memory) -> None:
        self.layers = layers
        words = np.arange(1, layers[:, 0].size + 1, dtype=np.uint64)
        self._first_block = words.reshape(len(layers), -1)
        self._expected = np.empty_like(self._first_block)

    def shuffled(self, seed: int) -> Ids:
        return np.random.default_rng(seed).permutation(self.layers.shape[1])

    def fill(self, prefix: int, ids: Ids) -> None:
        for block, page in enumerate(ids):
            self._write(prefix, block, self.layers[:, page])

    def wipe(self) -> None:
        self.layers.fill(0)

    def check(self, prefix: int, ids: Ids) -> None:
        for block, page in enumerate(ids):
            self._write(prefix, block, self._expected)
            if not np.array_equal(self.layers[:, page], self._expected):
                raise WrongAnswer(f"block {block} of {len(ids)} has wrong bytes")

    def _write(self, prefix: int, block: int, into: Memory) -> None:
        np.add(self._first_block, np.uint64(prefix << 44 | block << 24), out=into)
