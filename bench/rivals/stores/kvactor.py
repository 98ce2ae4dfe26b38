"""kvactor through its Python package, with `kvactor serve` as the other process."""

import hashlib
import json
import math
import os
import subprocess
import sys
from typing import Any

import kvactor

from ..pages import Ids, WrongAnswer
from ..processes import LOOPBACK, free_port, listens, wait_until, wait_until_quiet
from ..store import Place, Store

COMMAND = (sys.executable, "-m", "kvactor")


def version() -> str:
    return kvactor.__version__


class Adapter(Store[list[bytes]]):
    def start(self) -> None:
        capacity = self.setup.capacity_bytes
        self._config: dict[str, Any] = {"memory": {"size": capacity}}
        if self.setup.place == Place.DISK:
            self._config["disk"] = {"path": self.disk, "size": 2 * capacity}
        elif self.setup.place != Place.LOCAL:
            cluster = self._start_keeper()
            self._config = {"memory": {"size": 0}, "cluster": cluster}
        self._start_runtime()

    def _start_keeper(self) -> dict[str, str]:
        """Gives the engine's `cluster` table."""
        host = self.folder / "host"
        keeper = engine = {"name": "rivals", "folder": str(host)}
        port = None
        if self.setup.place.is_remote:
            port, credential = free_port(), str(self.folder / "cluster.pem")
            subprocess.run([*COMMAND, "keygen", credential], check=True)
            keeper = keeper | {"leader": f"{LOOPBACK}:{port}", "credential": credential}
            if self.setup.place == Place.TCP:
                keeper["network"] = "trusted"
            # A folder of its own makes the engine another host.
            engine = keeper | {"listen": f"{LOOPBACK}:0", "folder": str(self.folder / "other")}
            keeper["listen"] = keeper["leader"]
        file = self.folder / "keeper.json"
        file.write_text(json.dumps(self._config | {"cluster": keeper}))
        # The keeper is to lead, so it must be there first.
        self.servers.start(
            [*COMMAND, "serve"],
            lambda: listens(port) if port else any(path.is_socket() for path in host.rglob("*")),
            os.environ | {"KVACTOR_CONFIG": str(file)},
        )
        return engine

    def _start_runtime(self) -> None:
        self._runtime = kvactor.Runtime(self._config, standalone=True)
        self._counted_hits = 0
        if "cluster" in self._config:
            wait_until(lambda: self._runtime.statistics().cluster.nodes > 1, "the keeper")

    def describe(self) -> None:
        shape = self.shape
        self._cache = self._runtime.open(
            model=shape.model,
            dtype="bf16",
            block_tokens=shape.block_tokens,
            parts=[kvactor.Part("tp0", shape.block_bytes, shape.layers)],
        )
        self._layout = kvactor.PagedLayout(list(self.layers))

    def keys(self, prefix: int, blocks: int) -> list[bytes]:
        names = (f"{prefix} {block}".encode() for block in range(blocks))
        return [hashlib.blake2b(name, digest_size=16).digest() for name in names]

    def save(self, keys: list[bytes], ids: Ids) -> None:
        self._cache.save(keys, self._layout.select(ids), timeout=math.inf).wait()
        if self.setup.place == Place.DISK and self._cache.flush().wait().dropped_parts:
            raise RuntimeError("some blocks never reached the disk")

    def load(self, keys: list[bytes], ids: Ids) -> None:
        self._cache.load(keys, self._layout.select(ids), timeout=math.inf).wait()

    def match(self, keys: list[bytes]) -> int:
        return self._cache.match(keys, timeout=math.inf).wait().blocks

    def clear(self, saved: list[list[bytes]]) -> None:
        for keys in saved:
            self._cache.remove(keys, timeout=math.inf).wait()

    def leave_on_disk(self, keys: list[bytes]) -> None:
        # No call empties the pool and spares the disk.
        self._runtime.close()
        self._start_runtime()
        self.describe()
        wait_until_quiet([os.getpid()], 0.02, 10)

    def confirm_place(self, loaded_blocks: int) -> None:
        statistics, place = self._runtime.statistics(), self.setup.place
        hits = {Place.LOCAL: statistics.hits.memory, Place.DISK: statistics.hits.disk}.get(
            place, statistics.hits.peer
        )
        gained, self._counted_hits = hits - self._counted_hits, hits
        if gained != loaded_blocks or (place.is_remote and statistics.cluster.mapped_bytes):
            raise WrongAnswer(f"not every block was loaded {place}: {statistics}")
