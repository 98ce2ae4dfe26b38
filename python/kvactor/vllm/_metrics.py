"""The workers' counts, in vLLM's log and among its Prometheus metrics."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)
from vllm.v1.metrics.utils import create_metric_per_engine

_COUNTS = {
    "load_blocks": "Blocks that workers have loaded from kvactor.",
    "load_bytes": "Bytes that workers have loaded from kvactor.",
    "load_failures": "Loads that failed in part or whole, and cost a recompute.",
    "memory_blocks": "Loaded blocks that were in the worker's own pool.",
    "disk_blocks": "Loaded blocks that were on the worker's disk.",
    "peer_blocks": "Loaded blocks that another node had.",
    "store_blocks": "Loaded blocks that were read from the store.",
    "save_blocks": "New blocks that workers have stored in kvactor.",
    "save_bytes": "Bytes that workers have stored in kvactor.",
    "save_failures": "Saves that failed in part or whole.",
}


@dataclass
class Counts(KVConnectorStats):
    data: dict[str, int]

    def reset(self) -> None:
        self.data = {}

    def aggregate(self, other: "Counts") -> "Counts":
        return Counts(dict(Counter(self.data) + Counter(other.data)))

    def reduce(self) -> dict[str, int]:
        return {name: self.data[name] for name in _COUNTS if name in self.data}

    def is_empty(self) -> bool:
        return not self.data


class Metrics(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters = {
            name: create_metric_per_engine(
                self._counter_cls(
                    name=f"vllm:kvactor_{name}", documentation=text, labelnames=self._labelnames
                ),
                self.per_engine_labelvalues,
            )
            for name, text in _COUNTS.items()
        }

    def observe(self, transfer_stats_data: dict[str, int], engine_idx: int = 0) -> None:
        for name, count in transfer_stats_data.items():
            self._counters[name][engine_idx].inc(count)
