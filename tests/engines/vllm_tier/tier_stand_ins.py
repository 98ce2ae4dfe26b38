"""Stand-ins for what needs a GPU: the model's layers, and the copies to and from the CPU tier."""

import ctypes
import zlib

import numpy as np
import torch
from vllm.v1.kv_cache_interface import MambaSpec
from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.pointer_utils import iter_pointer_groups


def digests_of(tokens, context):
    """For each token, a digest of the tokens up to it and of all else that decides its KV."""
    digests = [zlib.crc32(repr(context).encode())]
    for token in tokens:
        digests.append(zlib.crc32(str(token).encode(), digests[-1]))
    return np.array(digests[1:], np.uint64)


class Layer:
    """Each byte of a token's keys and values follows from its digest, the layer and the rank."""

    def __init__(self, name, group, spec, tensor, rank):
        self.group, self.block_size, self.kv_cache = group, spec.block_size, tensor
        self.is_recurrent = isinstance(spec, MambaSpec)
        self.pages = tensor.view(torch.uint8).numpy()  # Blocks, heads, tokens, bytes.
        random = np.random.default_rng(zlib.crc32(f"{name} {rank}".encode()))
        self.factors = random.integers(0, 2**63, self.pages.shape[1::2], np.uint64)

    def write(self, tables, digests, first, end):
        where, values = self._slots(tables, digests, end - 1 if self.is_recurrent else first, end)
        self.pages[where] = values

    def holds(self, tables, digests, first, end):
        where, values = self._slots(tables, digests, first, end)
        return np.array_equal(self.pages[where], values)

    def _slots(self, tables, digests, first, end):
        positions = np.arange(first, end)
        blocks = np.array(tables[self.group], np.int64)[positions // self.block_size]
        within = positions % self.block_size * (not self.is_recurrent)
        values = digests[first:end, None, None] * self.factors >> np.uint64(56)
        return (blocks, slice(None), within), values.astype(np.uint8)


class HostCopier(OffloadingWorker):
    """Copies one rank's pages to and from its share of each row of the CPU tier."""

    def __init__(self, spec):
        self.spec = spec
        self.base_address = None
        self.finished = []

    def submit_store(self, job_id, device_ptrs, dst_spec):
        for page, slot, size in self._pairs(device_ptrs, dst_spec.chunk_ids):
            ctypes.memmove(slot, page, size)
        self.finished.append(TransferResult(job_id, True))
        return True

    def submit_load(self, job_id, src_spec, device_ptrs, expedited=False):
        for page, slot, size in self._pairs(device_ptrs, src_spec.chunk_ids):
            ctypes.memmove(page, slot, size)
        self.finished.append(TransferResult(job_id, True))
        return True

    def get_finished(self):
        finished, self.finished = self.finished, []
        return finished

    def wait(self, job_ids):
        pass

    def make_compute_wait(self, job_ids):
        pass

    def _pairs(self, pointers, rows):
        spec, each = self.spec, self.spec.blocks_per_chunk
        share = self.base_address + spec.config.parallel.rank * spec.cpu_page_size_per_worker
        pages = zip(pointers.ptrs.tolist(), pointers.sizes.tolist(), strict=True)
        rows = rows.tolist()
        for group in iter_pointer_groups(pointers, each):
            offset = 0
            for _ in range(group.n_data_refs):
                for block in range(group.skip, group.skip + group.group_size):
                    page, size = next(pages)
                    row = share + rows[block // each] * spec.kv_bytes_per_chunk
                    yield page, row + offset + block % each * size, size
                offset += each * size
            assert offset <= spec.cpu_page_size_per_worker
            rows = rows[group.n_chunks :]
