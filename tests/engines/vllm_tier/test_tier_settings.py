"""Mistakes in the configuration, and the tier's metrics."""

import json
import subprocess
import sys

import pytest
import tier_rig
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from tier_rig import prompt, transfer_config

from kvactor import Error, InvalidInput

PROGRAM = """
import json, sys
import vllm
from vllm.config import KVTransferConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform

type(current_platform).check_and_update_config = lambda *_: None


def configure(transfer):
    transfer = KVTransferConfig(**transfer)
    try:
        EngineArgs(
            model=sys.argv[1], skip_tokenizer_init=True, kv_transfer_config=transfer
        ).create_engine_config()
    except ValueError as error:
        print(error)


configure({"kv_connector": "OffloadingConnector", "kv_role": "kv_both"})
assert "_kvactor_plugins" in sys.modules and "kvactor" not in sys.modules
version, vllm.__version__ = vllm.__version__, "0.32.0"
configure(json.loads(sys.argv[2]))
vllm.__version__ = version
configure(json.loads(sys.argv[2]))
"""


def test_a_fresh_process_finds_an_old_vllm_and_a_mistake_before_the_model_loads(model):
    transfer = json.dumps(transfer_config({"memory": {"siez": "1GiB"}}))
    command = [sys.executable, "-c", PROGRAM, model, transfer]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "kvactor needs vLLM 0.35 or later, and this is vLLM 0.32.0" in result.stdout
    assert 'the nearest known key is "memory.size"' in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tier": {"disk": {"path": "model/config.json/kv"}}}, "is no folder"),
        ({"tier": {"memory": {"size": "1PiB"}}}, "this host has"),
        ({"tier": {"revision": 7}}, "revision must be a string"),
        ({"tier": {"disc": {"path": "kv"}}}, "disc"),
        ({"spec_name": "CPUOffloadingSpec"}, "TieringOffloadingSpec"),
    ],
)
def test_a_mistake_is_found_before_there_are_workers(start, monkeypatch, options, message):
    monkeypatch.delattr(tier_rig, "Worker")
    with pytest.raises(ValueError, match=message):
        start(**options)


def test_the_settings_may_be_in_a_file(start, tmp_path):
    (tmp_path / "kvactor.toml").write_text('[disk]\npath = "from-the-file"\nsize = "64MiB"\n')
    start(tier={"file": "kvactor.toml", "locality": "LOCAL"})
    assert (tmp_path / "from-the-file" / "dp0").is_dir()


def test_a_pool_that_is_smaller_than_a_chunk_is_refused(start):
    with pytest.raises(Error, match="pool"):
        start(tier={"memory": {"size": "1MiB"}}, blocks_per_chunk=512, cpu_chunks=1024)


def test_a_prefix_lm_is_refused(start, monkeypatch):
    monkeypatch.setattr(tier_rig, "Layer", type("PrefixLMAttention", (tier_rig.Layer,), {}))
    with pytest.raises(InvalidInput, match="later tokens"):
        start()


def test_loaded_chunks_are_counted_among_vllms_prometheus_metrics(start):
    def in_registry(kind):
        return lambda **options: kind(registry=registry, **options)

    engine, registry, reports = start(), CollectorRegistry(), []
    kinds = {kind: in_registry(kind) for kind in (Counter, Gauge, Histogram)}
    metrics = engine.connector.build_prom_metrics(engine.config, kinds, ["engine"], {0: ["0"]})
    engine.count = lambda stats: reports.append(stats and stats.kv_connector_stats)
    assert [engine.hit(prompt(1, 100)) for _ in range(3)] == [0, 96, 96]
    for report in filter(None, reports):
        metrics.observe(report)
    labels = {"engine": "0", "source": "memory"}
    assert registry.get_sample_value("vllm:kvactor_tier_loaded_chunks_total", labels) == 12
