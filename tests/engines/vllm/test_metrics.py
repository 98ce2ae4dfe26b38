import functools

import prometheus_client as prometheus
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm_rig import prompt


def test_the_counts_reach_the_log_and_prometheus(start):
    engine = start(tp=2)
    engine.hit(prompt(1, 100))
    engine.hit(prompt(1, 100))
    page_bytes = 4 * 2 * 16 * 16 * 2
    expected = {
        "load_blocks": 12,
        "load_bytes": 12 * page_bytes,
        "memory_blocks": 12,
        "save_blocks": 12,
        "save_bytes": 12 * page_bytes,
    }
    # By its name alone, as under a MultiConnector.
    connector = KVConnectorFactory.get_connector_class_by_name("KvactorConnector")
    assert connector.build_kv_connector_stats(dict(engine.counts)).reduce() == expected

    registry = prometheus.CollectorRegistry()
    kinds = (prometheus.Gauge, prometheus.Counter, prometheus.Histogram)
    types = {kind: functools.partial(kind, registry=registry) for kind in kinds}
    metrics = connector.build_prom_metrics(engine.config, types, ["engine"], {0: ["0"]})
    metrics.observe(dict(engine.counts))
    for name, count in (expected | {"load_failures": 0}).items():
        assert registry.get_sample_value(f"vllm:kvactor_{name}_total", {"engine": "0"}) == count
