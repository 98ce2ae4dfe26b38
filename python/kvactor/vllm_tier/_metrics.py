"""Where loaded chunks came from. vLLM itself counts a tier's lookups, bytes and failures."""

from collections import Counter

from vllm.distributed.kv_transfer.kv_connector.v1.offloading.metrics import OffloadingConnectorStats
from vllm.v1.kv_offload.base import OffloadingCounterMetadata, OffloadingMetricMetadata

from .. import Runtime

_LOADED = "vllm:kvactor_tier_loaded_chunks"


def definitions() -> dict[str, OffloadingMetricMetadata]:
    text = "Chunks loaded from kvactor, by where they were: memory, disk, a peer or the store."
    return {_LOADED: OffloadingCounterMetadata(documentation=text, labelnames=("source",))}


class Sources:
    def __init__(self) -> None:
        self._reported: Counter[str] = Counter()

    def take(self, runtime: Runtime) -> OffloadingConnectorStats:
        """The chunks that were loaded since the last call."""
        hits = runtime.statistics().hits
        total = Counter(memory=hits.memory, disk=hits.disk, peer=hits.peer, store=hits.store)
        stats = OffloadingConnectorStats()
        for source, chunks in (total - self._reported).items():
            stats.increase_counter(_LOADED, chunks, (source,))
        self._reported = total
        return stats
