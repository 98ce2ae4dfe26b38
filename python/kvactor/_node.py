"""A runtime inside a serving engine. The runtime's failures must never stop the engine."""

import logging
import threading
import time
from dataclasses import fields

from ._cache import Cache, CacheSpec
from ._engine import Config, disk_folders, without_store
from ._errors import Code, Error, InvalidInput
from ._runtime import Runtime

_RETRY_S = 2.0
_PROBE_POOL = {"size": "16MiB"}


class Node:
    """Owns a runtime with as much of the configuration as works, and retries the rest.

    Without its disk the node serves from memory. If no runtime starts at all, it has no caches.
    Only a mistake in the configuration raises. Any thread may call it.
    """

    def __init__(self, config: Config, log: logging.Logger) -> None:
        self._config = {**config, "cluster": {**config["cluster"], "without_leader": "start"}}
        self._log = log
        self.runtime: Runtime | None = None
        self.is_fully_started = threading.Event()
        """Set while the runtime has everything that is configured."""
        self._specs: list[CacheSpec] = []
        self._caches: dict[CacheSpec, Cache] = {}
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self._retry_thread: threading.Thread | None = None
        self._last_failure: tuple[str, Code] | None = None
        self._retry_thread_due_s: float | None = None
        """When to try again to start the retry thread, after the system has refused a thread."""
        with self._lock:
            self._start()

    def open(self, spec: CacheSpec) -> None:
        """Opens a cache in the current runtime, and in any that replaces it."""
        with self._lock:
            try:
                if self.runtime is not None:
                    self._caches[spec] = _open(self.runtime, spec)
            except Error as error:
                if _is_mistake(error):
                    raise
                self._stop()
                self._report("without a cache", error)
            self._specs.append(spec)

    def prepare_gpu(self, index: int) -> None:
        """Pins the pool before the engine serves. If the GPU cannot be used, it has no caches.

        A runtime that replaces this one pins slowly, since by then the engine is serving.
        """
        with self._lock:
            try:
                if self.runtime is not None:
                    self.runtime.prepare_gpu(index)
            except Error as error:
                if error.code not in (Code.UNSUPPORTED_MEMORY_TYPE, Code.INVALID_ADDRESS):
                    # Such as a shortage of memory. Each copy tries again to set its stream up.
                    self._log.warning("kvactor: GPU %d is not ready yet: %s", index, error.message)
                    return
                self._is_closed.set()
                self._stop()
                self._log.error(
                    "kvactor: this engine serves without a cache, as GPU %d cannot be used: %s. "
                    "`kvactor doctor` says how to mend that",
                    index,
                    error.message,
                )

    def cache(self, spec: CacheSpec) -> Cache | None:
        """Never blocks. Call this for each operation, as the runtime may have been replaced."""
        due_s = self._retry_thread_due_s
        if due_s is not None and time.monotonic() >= due_s and self._lock.acquire(blocking=False):
            try:
                self._start_retry_thread()
            finally:
                self._lock.release()
        return self._caches.get(spec)

    def announce(self) -> None:
        """Logs the pool, disk and cluster after a full start. A partial one has already warned."""
        if (runtime := self.runtime) is None or not self.is_fully_started.is_set():
            return
        found = runtime.statistics()
        cluster, disk = self._config["cluster"], self._config.get("disk")
        folders = " and in ".join(disk_folders(self._config))
        members = f"nodes: {found.cluster.nodes}" if found.cluster.has_leader else "no leader yet"
        self._log.info(
            "kvactor: pool %s, disk %s%s, cluster %s (%s), %d blocks found on its disk%s",
            _size(self._config["memory"]["size"]),
            f"{_size(disk['size'])} in {folders}" if disk else "none",
            f", store {store['url']}" if (store := self._config.get("store")) else "",
            cluster.get("name", "default"),
            members,
            found.disk.parts_found,  # A rank stores one part of each block.
            _path_between_hosts(cluster),
        )

    def close(self) -> None:
        self._is_closed.set()
        if (thread := self._retry_thread) is not None:
            thread.join()
        with self._lock:
            if self.runtime is not None:
                self.runtime.close()

    def _start(self) -> None:
        try:
            try:
                self._run(self._config)
                self.is_fully_started.set()
            except Error as error:
                if "disk" not in self._config:
                    raise
                self._run({name: table for name, table in self._config.items() if name != "disk"})
                self._report("without its disk", error)
        except Error as error:
            # A mistake raises only at the first start, since by a retry the engine is serving.
            if _is_mistake(error) and self._retry_thread is None:
                raise
            self._report("without a cache", error)

    def _run(self, config: Config) -> None:
        runtime = Runtime(config, standalone=True)
        try:
            self._caches = {spec: _open(runtime, spec) for spec in self._specs}
        except Error:
            runtime.close()
            raise
        self.runtime = runtime

    def _stop(self) -> None:
        runtime, self.runtime, self._caches = self.runtime, None, {}
        self.is_fully_started.clear()
        if runtime is not None:
            runtime.close()

    def _report(self, state: str, error: Error) -> None:
        # Failures are compared by code, since a message may have figures that differ at each try.
        if (state, error.code) != self._last_failure:
            self._last_failure = state, error.code
            self._log.warning(
                "kvactor: this engine serves %s, and keeps trying: %s", state, error.message
            )
        self._start_retry_thread()

    def _start_retry_thread(self) -> None:
        if self._retry_thread is not None:
            return
        thread = threading.Thread(target=self._retry, name="kvactor-retry", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            self._retry_thread_due_s = time.monotonic() + _RETRY_S
        else:
            self._retry_thread, self._retry_thread_due_s = thread, None

    def _retry(self) -> None:
        pause_s = _RETRY_S
        while not self._is_closed.wait(pause_s):
            if self.runtime is not None and not self._disk_opens():
                continue
            with self._lock:
                if self._is_closed.is_set():
                    return
                # The old pool goes first, since the host may have no room for two.
                self._stop()
                self._start()
                if self.is_fully_started.is_set():
                    self._retry_thread = None
                    self.announce()
                    return
            # A disk that opens, and then fails the whole start, has cost the pool its blocks.
            pause_s = _RETRY_S if self.runtime is None else 4 * pause_s

    def _disk_opens(self) -> bool:
        """Tries the disk with a small runtime, so that a failure costs the pool nothing."""
        tables = {name: each for name, each in self._config.items() if name in ("disk", "backends")}
        try:
            Runtime(without_store(tables), memory=_PROBE_POOL, standalone=True).close()
        except Error:
            return False
        return True


def _is_mistake(error: Error) -> bool:
    """Whether retrying cannot help. `NO_SPACE` means that a block exceeds the pool or the disk."""
    return isinstance(error, InvalidInput) or error.code in (Code.BAD_CREDENTIAL, Code.NO_SPACE)


def _open(runtime: Runtime, spec: CacheSpec) -> Cache:
    return runtime.open(**{field.name: getattr(spec, field.name) for field in fields(spec)})


def _path_between_hosts(cluster: dict[str, object]) -> str:
    if not cluster.keys() & {"listen", "leader", "etcd"}:
        return ""
    if cluster.get("network") == "trusted":
        return ", between hosts over plain TCP, or RDMA if `kvactor doctor` finds it"
    return ', between hosts over TLS (cluster.network = "trusted" is faster)'


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:.1f} GiB" if size_bytes >= 2**30 else f"{size_bytes >> 20} MiB"
