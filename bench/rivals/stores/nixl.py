"""NIXL, which moves bytes and has no keys: a dict in the caller says where each prefix lies.

Run as a program, this is the process that owns the blocks.
"""

import importlib.metadata
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np
from nixl_cu13 import _api as nixl

from ..pages import Ids, Memory, addresses, aligned
from ..store import Place, Store

TRANSPORTS = {Place.LOCAL: "self,sm,tcp", Place.HOST: "self,sm,tcp", Place.TCP: "tcp"}
# The segments that kvactor uses too. NIXL is slower with the default, 256k or 2m.
SETTINGS = {"UCX_NET_DEVICES": "lo", "UCX_TCP_RX_SEG_SIZE": "516k", "UCX_TCP_TX_SEG_SIZE": "516k"}


def version() -> str:
    return importlib.metadata.version("nixl-cu13")


def _agent(name: str, backend: str, progress_thread: bool) -> Any:
    threads = nixl.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
    config = nixl.nixl_agent_config(progress_thread, backends=[], sync_mode=threads)
    agent = nixl.nixl_agent(name, config)
    # Handling a peer's death rules out UCX's fastest transports.
    options = {"ucx_error_handling_mode": "none"} if backend == "UCX" else {"use_uring": "true"}
    agent.create_backend(backend, options)
    return agent


def _register(agent: Any, memory: Memory) -> int:
    memory.fill(0)
    agent.register_memory([(memory.ctypes.data, memory.nbytes, 0, "")], "DRAM")
    return memory.ctypes.data


class Adapter(Store[int]):
    def start(self) -> None:
        place, capacity = self.setup.place, self.setup.capacity_bytes
        os.environ.update(SETTINGS, UCX_TLS=TRANSPORTS.get(place, "self"))
        self._agent = _agent("engine", "POSIX" if place == Place.DISK else "UCX", False)
        _register(self._agent, self.memory)
        self._owner, self._kind, self._device = "engine", "DRAM", 0
        if place == Place.LOCAL:
            self._pool = aligned(capacity)
            self._base = _register(self._agent, self._pool)
        elif place == Place.DISK:
            self._device = os.open(self.disk / "blocks", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
            os.posix_fallocate(self._device, 0, capacity)
            self._kind, self._base = "FILE", 0
            self._agent.register_memory([(0, capacity, self._device, "")], "FILE")
        else:
            card = self.folder / "owner"
            self.servers.start([sys.executable, "-m", __name__, capacity, card], card.exists)
            metadata, self._base = pickle.loads(card.read_bytes())
            self._owner = self._agent.add_remote_agent(metadata)

    def _prepared(self, agent: str, starts: Ids, device: int, kind: str) -> Any:
        table = np.empty((starts.size, 3), np.uint64)
        table[:, 0], table[:, 1:] = starts.ravel(), (self.shape.layer_bytes, device)
        return self._agent.prep_xfer_dlist(agent, table, kind)

    def describe(self) -> None:
        segments = np.arange(self.setup.capacity_bytes // self.shape.layer_bytes)
        stored = self._base + segments * self.shape.layer_bytes
        self._near = self._prepared("", addresses(self.layers), 0, "DRAM")
        self._far = self._prepared(self._owner, stored, self._device, self._kind)
        self._layer_numbers = np.arange(self.shape.layers, dtype=np.int32)
        self._first_segments: dict[int, int] = {}
        self._used_segments = 0

    def keys(self, prefix: int, blocks: int) -> int:
        return prefix

    def _transfer(self, operation: str, prefix: int, ids: Ids) -> None:
        near = (ids.astype(np.int32)[:, None] * self.shape.layers + self._layer_numbers).ravel()
        first = self._first_segments[prefix]
        far = np.arange(first, first + len(near), dtype=np.int32)
        request = self._agent.make_prepped_xfer(operation, self._near, near, self._far, far)
        state = self._agent.transfer(request)
        while state == "PROC":
            os.sched_yield()
            state = self._agent.check_xfer_state(request)
        request.release()
        if state != "DONE":
            raise RuntimeError(f"a {operation} failed")

    def save(self, keys: int, ids: Ids) -> None:
        self._first_segments[keys] = self._used_segments
        self._used_segments += len(ids) * self.shape.layers
        self._transfer("WRITE", keys, ids)
        if self.setup.place == Place.DISK:
            os.fdatasync(self._device)

    def load(self, keys: int, ids: Ids) -> None:
        self._transfer("READ", keys, ids)

    def match(self, keys: int) -> int:
        raise NotImplementedError

    def clear(self, saved: list[int]) -> None:
        self._first_segments.clear()
        self._used_segments = 0


def _own_blocks(capacity_bytes: int, card: Path) -> None:
    agent, pool = _agent("owner", "UCX", True), aligned(capacity_bytes)
    base = _register(agent, pool)
    draft = card.with_suffix(".draft")
    draft.write_bytes(pickle.dumps((agent.get_agent_metadata(), base)))
    draft.rename(card)
    signal.pause()


if __name__ == "__main__":
    _own_blocks(int(sys.argv[1]), Path(sys.argv[2]))
