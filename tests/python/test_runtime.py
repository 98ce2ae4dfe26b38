from datetime import timedelta

import numpy as np
import pytest
import rig

import kvactor
from kvactor import Code, Part


def test_arguments_override_variables_which_override_the_file(tmp_path, monkeypatch):
    file = tmp_path / "kvactor.toml"
    file.write_text('[memory]\nsize = "1MiB"\npolicy = "lru"\nmax_blocks = 1\n')
    monkeypatch.setenv("KVACTOR_MEMORY_SIZE", "2MiB")
    monkeypatch.setenv("KVACTOR_MEMORY_MAX_BLOCKS", "2")
    config = kvactor.effective_config(
        {"memory": {"max_blocks": np.int64(3)}},
        file=file,
        timeouts={"load": timedelta(milliseconds=250)},
    )
    assert config["memory"] == {"size": 2 << 20, "policy": "lru", "max_blocks": 3}
    assert config["timeouts"]["load"] == "250ms"
    assert kvactor.effective_config(config) == config


def test_a_standalone_runtime_reads_no_variable(monkeypatch):
    monkeypatch.setenv("KVACTOR_MEMORY_POLICY", "none")
    with pytest.raises(kvactor.InvalidInput, match="KVACTOR_MEMORY_POLICY"):
        kvactor.Runtime()
    with rig.start() as runtime:
        assert rig.open_cache(runtime).flush().status()


def test_flushed_blocks_are_there_after_a_restart(tmp_path):
    disk = {"path": tmp_path, "size": "64MiB"}
    with rig.start(disk=disk) as runtime:
        cache = rig.open_cache(runtime)
        cache.save([1, 2], rig.data(2)).wait()
        assert cache.flush().wait() == kvactor.Flushed(dropped_parts=0)
        assert runtime.statistics().disk.spills_written == 2
    with rig.start(disk=disk) as runtime:
        cache = rig.open_cache(runtime)
        assert cache.prefetch([1]).wait().blocks == 1
        assert rig.loaded(cache, [1, 2]) == rig.data(2)
        hits = runtime.statistics().hits
        assert (hits.memory, hits.disk, hits.peer) == (1, 1, 0)
        assert 'kvactor_hit_blocks_total{tier="disk"} 1\n' in runtime.metrics()


def test_runtimes_of_one_cluster_share_blocks(tmp_path):
    cluster = {"name": "test", "folder": tmp_path / "c"}
    with rig.start(cluster=cluster) as first, rig.start(cluster=cluster) as second:
        rig.open_cache(first).save([1], rig.data(1)).wait()
        assert rig.loaded(rig.open_cache(second), [1]) == rig.data(1)
        assert first.statistics().cluster.is_leader
        assert second.statistics().cluster.mapped_bytes == rig.BLOCK


@pytest.mark.parametrize("field", ["model", "revision", "dtype", "layout"])
def test_caches_that_differ_share_nothing(runtime, cache, field):
    cache.save([1], rig.data(1)).wait()
    same, other = rig.open_cache(runtime), rig.open_cache(runtime, **{field: "other"})
    assert (same.match([1]).wait().blocks, other.match([1]).wait().blocks) == (1, 0)
    assert getattr(other.spec, field) == "other"
    assert len({cache.spec, same.spec, other.spec}) == 2


def test_a_closed_runtime_fails_every_call(runtime, cache):
    runtime.close()
    runtime.close()
    assert cache.save([1], rig.data(1)).status().code is Code.SHUT_DOWN
    with pytest.raises(kvactor.Error, match="SHUT_DOWN"):
        rig.open_cache(runtime)


BAD_CONFIGURATIONS = {
    'nearest known key is "memory.size"': lambda: kvactor.Runtime(memory={"siez": 1}),
    "a path goes in file=": lambda: kvactor.Runtime("kvactor.toml"),
    "given twice": lambda: kvactor.Runtime({"memory": {}}, memory={}),
    "no text, number, path or timedelta": lambda: kvactor.Runtime(memory={"size": {1}}),
    "missing.toml": lambda: kvactor.Runtime(file="missing.toml"),
}


@pytest.mark.parametrize("cause", BAD_CONFIGURATIONS)
def test_a_bad_configuration_is_named(cause):
    with pytest.raises(kvactor.InvalidInput, match=cause) as raised:
        BAD_CONFIGURATIONS[cause]()
    assert raised.value.code is Code.INVALID_CONFIG


@pytest.mark.parametrize(
    ("cause", "spec"),
    [
        ("model must be a str", {"model": None}),
        ("block_tokens is an int", {"block_tokens": 2**32}),
        ("kvactor.Part objects", {"parts": [("kv", 64)]}),
        ("parts must be a sequence", {"parts": Part("kv", 64)}),
        ("a part's size", {"parts": [Part("kv", 64.0)]}),
        ("groups maps", {"groups": ["kv"]}),
        ("other", {"groups": {"all": ["other"]}}),
    ],
)
def test_a_bad_spec_is_named(runtime, cause, spec):
    with pytest.raises(kvactor.InvalidInput, match=cause):
        rig.open_cache(runtime, **spec)


def test_a_secret_is_hidden_and_still_reaches_the_runtime(tmp_path):
    keys = {"access_key": "hush", "secret_key": "hush"}
    config = kvactor.effective_config(
        memory={"size": "8MiB"}, store={"url": tmp_path}, backends={"OBJ": keys}
    )
    assert "hush" not in repr(config)
    # The text that stands for a secret would be refused.
    with kvactor.Runtime(config, standalone=True) as runtime:
        assert "kvactor_store_usable" in runtime.metrics()
    config["backends"]["OBJ"]["secret_key"] = "<hidden>"
    with pytest.raises(kvactor.InvalidInput, match="without its secrets"):
        kvactor.Runtime(config, standalone=True)
