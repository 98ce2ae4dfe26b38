"""A stand-in for the model. Every byte that it writes follows from the tokens before, the layer and
the head, and it checks every byte that the real one would read."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from vllm.v1.kv_cache_interface import MambaSpec


class Story:
    """A request's tokens, those yet to be generated included, and a digest of each prefix."""

    def __init__(self, prompt, answer_length, context):
        self.tokens = list(prompt)
        digest = zlib.crc32(repr(context).encode())
        digests = []
        for position in range(len(prompt) + answer_length + 2):
            if position == len(self.tokens):
                self.tokens.append(10 + digest % 900)
            digest = zlib.crc32(str(self.tokens[position]).encode(), digest)
            digests.append(digest)
        self.digests = np.array(digests, np.uint64)


@dataclass
class Work:
    story: Story
    start: int
    end: int
    tables: tuple
    first_read: list
    """For each cache group, the first token that attention reads."""
    is_sampled: bool


class Layer:
    def __init__(self, name, group, spec, tensor, block_count, shard):
        self.name, self.group, self.spec = name, group, spec
        # Blocks, the kernel's blocks in each, heads, tokens, bytes.
        self.pages = tensor.view(torch.uint8).unflatten(0, (block_count, -1)).numpy()
        heads, content = self.pages.shape[2], self.pages.shape[4]
        seeds = (zlib.crc32(f"{name} {shard * heads + head}".encode()) for head in range(heads))
        self.factors = np.array(
            [np.random.default_rng(seed).integers(0, 2**63, content, np.uint64) for seed in seeds]
        )
        self.kind = name.rpartition(".")[2]
        self.is_recurrent = isinstance(spec, MambaSpec)

    def write(self, work):
        first = work.end - 1 if self.is_recurrent else work.start
        if self.kind == "draft":
            # Only the end of a chunk has blocks.
            table = np.array(work.tables[self.group][: -(-work.end // self.spec.block_size)])
            first = max(
                first, (np.flatnonzero(table == 0).max(initial=-1) + 1) * self.spec.block_size
            )
        where, values = self._slots(work, first, work.end)
        self.pages[where] = values

    def check(self, work):
        first = max(work.first_read[self.group], 0)
        if self.kind == "draft":
            # A drafter reads only when the prompt is complete, from behind its last token.
            first = max(work.end - 39, 0) if work.is_sampled else work.start
        where, values = self._slots(work, min(first, work.start), work.start)
        assert np.array_equal(self.pages[where], values), f"wrong bytes in {self.name}"

    def _slots(self, work, first, end):
        positions = np.arange(first, end)
        blocks = np.array(work.tables[self.group], np.int64)[positions // self.spec.block_size]
        assert blocks.all(), "the null block is in use"
        within = positions % self.spec.block_size * (not self.is_recurrent)
        kernel_block, token = np.divmod(within, self.pages.shape[3])
        values = work.story.digests[first:end, None, None] * self.factors >> np.uint64(56)
        return (blocks, kernel_block, slice(None), token), values.astype(np.uint8)


def forward(layers, works):
    for layer in layers:
        if layer.kind in ("ring", "replayed"):
            continue  # vLLM rebuilds these after a hit.
        # A state is overwritten by the step that reads it. Keys and values may be read in the step
        # that writes them, by a request with the same prefix.
        for action in (
            (layer.check, layer.write) if layer.is_recurrent else (layer.write, layer.check)
        ):
            for work in works:
                action(work)
