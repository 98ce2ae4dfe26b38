"""LMCache's multiprocess server, through the adapters that its vLLM connector uses."""

import importlib.metadata
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import zmq
from lmcache.integration.vllm import vllm_multi_process_adapter as lmcache

from ..pages import Ids
from ..processes import LOOPBACK, TIMEOUT_SECONDS, free_port, listens, wait_until
from ..store import CALLERS, Place, Store

# On the CPU, this is faster than "lmcache_driven".
MODE = "engine_driven"
ONE_RANK = lmcache.ParallelStrategy(
    mla_only=False, vllm_world_size=1, vllm_worker_id=0, tp_size=1, pp_size=1, n_servers=1
)


def version() -> str:
    return importlib.metadata.version("lmcache")


class Prompt(NamedTuple):
    packed: bytes
    tokens: int


class Adapter(Store[Prompt]):
    def start(self) -> None:
        place, port = self.setup.place, free_port()
        command = [sys.executable, "-m", "lmcache.v1.multiprocess.server"]
        command += ["--host", LOOPBACK, "--port", str(port), "--disable-observability"]
        command += ["--chunk-size", str(self.setup.chunk_tokens), "--max-workers", str(CALLERS)]
        command += ["--l1-size-gb", str(self.setup.capacity_bytes / 2**30), "--no-l1-use-lazy"]
        command += ["--eviction-policy", "LRU", "--eviction-trigger-watermark", "1"]
        command += ["--supported-transfer-mode", MODE]
        if place != Place.TCP:
            command += ["--shm-name", f"rivals_{os.getpid()}"]
        if place == Place.DISK:
            files = {"type": "fs_native", "base_path": str(self.disk), "use_odirect": True}
            command += ["--l2-adapter", json.dumps(files)]
        self.servers.start(command, lambda: listens(port))
        self._url = f"tcp://{LOOPBACK}:{port}"
        self._requests = itertools.count()
        self._worker: Any = None

    def describe(self) -> None:
        if self._worker is not None:
            self._worker.shutdown()
        shape = self.shape
        self._worker = lmcache.LMCacheMPWorkerAdapter(
            self._url,
            zmq.Context.instance(),
            shape.model,
            shape.block_tokens,
            ONE_RANK,
            extra_config={"lmcache.mp.mp_transfer_mode": MODE},
        )
        # As an MLA cache, whose pages are one run of bytes each, like everybody's here.
        whole = torch.from_numpy(self.layers.view(np.int16)).view(torch.bfloat16)
        layers = list(whole.unflatten(2, (shape.block_tokens, -1)))
        self._worker.register_kv_caches(
            {f"layer{number}": layer for number, layer in enumerate(layers)}, layout_hints={}
        )
        self._client = self._worker.req_client

    def keys(self, prefix: int, blocks: int) -> Prompt:
        tokens = np.arange(blocks * self.shape.block_tokens, dtype=">u4")
        tokens[0] = prefix
        return Prompt(tokens.tobytes(), len(tokens))

    def _new_request(self, prompt: Prompt) -> Any:
        request = str(next(self._requests))
        return self._worker._create_key(prompt.packed, 0, prompt.tokens, request_id=request)

    def _look_up(self, key: Any) -> int:
        """Gives the tokens that it has. They are then in memory, and locked."""
        self._client.lookup(key.no_worker_id_version(), 1).result(TIMEOUT_SECONDS)
        chunks = self._client.wait_prefetch_status(key.request_id, TIMEOUT_SECONDS).result()
        return int(chunks) * self.setup.chunk_tokens

    def _transfer(self, submit: Any, key: Any, ids: Ids) -> None:
        worker = self._worker
        event = worker.create_recorded_event()
        done = submit(
            key.request_id, key, worker.kv_caches, [ids.tolist()], event, worker.blocks_in_chunk
        )
        if not done.result(TIMEOUT_SECONDS):
            raise RuntimeError(f"{submit.__name__} failed")
        self._client.end_session(key.request_id)

    def save(self, keys: Prompt, ids: Ids) -> None:
        self._transfer(self._worker.transfer_ctx.submit_store, self._new_request(keys), ids)
        if self.setup.place == Place.DISK:
            # No call waits for the disk. A chunk's file gets its name when it has been written.
            chunks = keys.tokens // self.setup.chunk_tokens
            wait_until(lambda: len(self._files()) == chunks, "the files", 0.001)
            for path in [*self._files(), self.disk]:
                file = os.open(path, os.O_RDONLY)
                os.fdatasync(file)
                os.close(file)

    def _files(self) -> list[Path]:
        return list(self.disk.rglob("*.data"))

    def load(self, keys: Prompt, ids: Ids) -> None:
        key = self._new_request(keys)
        if self._look_up(key) != keys.tokens:
            raise RuntimeError("the lookup missed")
        self._transfer(self._worker.transfer_ctx.submit_retrieve, key, ids)

    def match(self, keys: Prompt) -> int:
        key = self._new_request(keys)
        tokens = self._look_up(key)
        self._client.free_lookup_locks(key.no_worker_id_version(), 1)
        self._client.end_session(key.request_id)
        return tokens // self.shape.block_tokens

    def leave_on_disk(self, keys: Prompt) -> None:
        self._client.clear(True).result(TIMEOUT_SECONDS)

    def clear(self, saved: list[Prompt]) -> None:
        self._client.clear(True).result(TIMEOUT_SECONDS)
        for path in self._files():
            path.unlink()
