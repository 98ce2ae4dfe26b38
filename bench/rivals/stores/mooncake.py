"""Mooncake's store, through the batch calls that read and write registered buffers in place."""

import ctypes
import importlib.metadata
import os
from pathlib import Path
from typing import Any

import numpy as np
from mooncake import store as mooncake

from ..isolation import has_only_loopback
from ..pages import Ids, Memory, WrongAnswer, addresses
from ..processes import LOOPBACK, flags, free_port, listens, wait_until
from ..store import CALLERS, Place, Store, text_keys

PROGRAMS = Path(mooncake.__file__).parent
METADATA = "P2PHANDSHAKE"
# For calls that copy, of which there are none here.
LOCAL_BUFFER_BYTES = 16 << 20
SETTINGS = {
    "MC_STORE_MEMCPY": "1",
    "MC_TCP_BIND_ADDRESS": LOOPBACK,
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    # The defaults refuse a batch of more than about 2,000 segments.
    "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_SLICE_SIZE": str(1 << 20),
}


def version() -> str:
    return importlib.metadata.version("mooncake-transfer-engine-non-cuda")


def _require(status: int, what: str) -> None:
    if status < 0:
        raise RuntimeError(f"{what} failed with Mooncake's code {status}")


class Adapter(Store[list[str]]):
    def allocate(self, size_bytes: int) -> Memory:
        if self.setup.place != Place.HOST:
            return super().allocate(size_bytes)
        # The other process maps this memory, and copies without a socket.
        self._allocator = mooncake.MooncakeHostMemAllocator()
        shared = (ctypes.c_char * size_bytes).from_address(self._allocator.alloc(size_bytes))
        return np.frombuffer(memoryview(shared), np.uint64)

    def start(self) -> None:
        if not has_only_loopback():
            raise PermissionError("it listens on every interface, and needs a network namespace")
        os.environ.update(SETTINGS)
        place, capacity = self.setup.place, self.setup.capacity_bytes
        master = self._start_master()
        self._store = mooncake.MooncakeDistributedStore()

        def join(segment_bytes: int, **more: Any) -> int:
            sizes = segment_bytes, LOCAL_BUFFER_BYTES
            return int(self._store.setup(LOOPBACK, METADATA, *sizes, "tcp", "", master, **more))

        if place == Place.LOCAL:
            status = join(capacity)
        elif place == Place.HOST:
            status = self._store.setup_dummy(0, LOCAL_BUFFER_BYTES, self._start_owner(master))
        elif place == Place.TCP:
            self._start_owner(master)
            status = join(0)
        else:
            os.environ.update(
                MOONCAKE_OFFLOAD_BUCKET_KEYS_LIMIT="4",  # Only full buckets are written.
                MOONCAKE_OFFLOAD_CLIENT_BUFFER_GC_TTL_MS="1000",
                MOONCAKE_OFFLOAD_HEARTBEAT_INTERVAL_SECONDS="1",
                MOONCAKE_OFFLOAD_LOCAL_BUFFER_SIZE_BYTES=str(capacity),
                MOONCAKE_OFFLOAD_USE_URING="true",
            )
            status = join(capacity, enable_ssd_offload=True, ssd_offload_path=str(self.disk))
        _require(status, "setup")
        _require(
            self._store.register_buffer(self.memory.ctypes.data, self.memory.nbytes), "register"
        )

    def _start_master(self) -> str:
        port = free_port()
        options = flags(
            rpc_address=LOOPBACK,
            rpc_port=port,
            metrics_host=LOOPBACK,
            metrics_port=free_port(),
            enable_metric_reporting="false",
            client_ttl=60,
        )
        if self.setup.place == Place.DISK:
            # A copy in memory can be cleared only once its lease has run out.
            options += flags(enable_offload="true", default_kv_lease_ttl=2000)
        self.servers.start([PROGRAMS / "mooncake_master", *options], lambda: listens(port))
        return f"{LOOPBACK}:{port}"

    def _start_owner(self, master: str) -> str:
        port = free_port()
        options = flags(
            host=LOOPBACK,
            port=port,
            master_server_address=master,
            metadata_server=METADATA,
            global_segment_size=self.setup.capacity_bytes,
            threads=CALLERS + 1,
        )
        self.servers.start([PROGRAMS / "mooncake_client", *options], lambda: listens(port))
        return f"{LOOPBACK}:{port}"

    def describe(self) -> None:
        self._addresses = addresses(self.layers).tolist()
        self._sizes = [self.shape.layer_bytes] * self.shape.layers

    def keys(self, prefix: int, blocks: int) -> list[str]:
        return text_keys(self.shape, prefix, blocks)

    def _buffers(self, ids: Ids) -> tuple[list[list[int]], list[list[int]]]:
        return [self._addresses[page] for page in ids.tolist()], [self._sizes] * len(ids)

    def save(self, keys: list[str], ids: Ids) -> None:
        _require(min(self._store.batch_put_from_multi_buffers(keys, *self._buffers(ids))), "put")

    def load(self, keys: list[str], ids: Ids) -> None:
        _require(min(self._store.batch_get_into_multi_buffers(keys, *self._buffers(ids))), "get")

    def match(self, keys: list[str]) -> int:
        found = self._store.batch_is_exist(keys)
        return len(keys) if found.count(1) == len(keys) else [at == 1 for at in found].index(False)

    def clear(self, saved: list[list[str]]) -> None:
        _require(self._store.remove_all(True), "remove_all")

    def _in_memory(self, keys: list[str]) -> list[list[bool]]:
        """For each replica of each key."""
        found = self._store.batch_get_replica_desc(keys)
        return [[replica.is_memory_replica() for replica in found[key]] for key in keys]

    def leave_on_disk(self, keys: list[str]) -> None:
        wait_until(lambda: not any(map(all, self._in_memory(keys))), "the offload", 0.2)
        kept = {
            key for key, replicas in zip(keys, self._in_memory(keys), strict=True) if any(replicas)
        }

        def cleared() -> bool:
            segment = self._store.get_hostname()
            kept.difference_update(
                self._store.batch_replica_clear(list(kept), segment) if kept else ()
            )
            return not kept

        wait_until(cleared, "the leases to run out", 0.2)
        if any(map(any, self._in_memory(keys))):
            raise WrongAnswer("some blocks are still in memory")
