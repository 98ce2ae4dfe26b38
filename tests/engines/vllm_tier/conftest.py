import json
import os
import tempfile

import pytest

os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ["VLLM_TARGET_DEVICE"] = "cpu"


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    """No kernel runs here, and nothing outside the test's folders is used."""
    from tier_stand_ins import HostCopier
    from vllm.platforms import current_platform
    from vllm.v1.kv_offload.tiering.spec import TieringOffloadingSpec

    monkeypatch.setattr(type(current_platform), "check_and_update_config", lambda *_: None)
    monkeypatch.setattr(TieringOffloadingSpec, "get_worker", lambda spec, _: HostCopier(spec))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # A loaded machine must not turn hits into timeouts.
    for name in ("MATCH", "LOAD", "SAVE", "PEER", "JOIN"):
        monkeypatch.setenv(f"KVACTOR_TIMEOUTS_{name}", "60s")
    # A socket's path is too short for pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("KVACTOR_CLUSTER_FOLDER", folder)
        yield


@pytest.fixture
def model(tmp_path):
    """A folder with a configuration and a file of weights."""
    from tier_rig import write_weights

    write_weights(folder := tmp_path / "model", 0.0)
    settings = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 4,
        "num_hidden_layers": 4,
        "max_position_embeddings": 1024,
        "vocab_size": 1000,
        "dtype": "bfloat16",
    }
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def start(model, surroundings):
    """Starts engines. After the test it stops them, and checks that none has read a wrong byte."""
    from tier_rig import Engine

    engines = []

    def start(**options):
        engines.append(Engine(model, **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.stop()
    assert [engine.wrong_reads for engine in engines] == [0] * len(engines)


@pytest.fixture
def warnings(monkeypatch):
    """What the tier warns of. vLLM's loggers pass nothing on to pytest."""
    from kvactor.vllm_tier._tier import logger

    lines = []
    monkeypatch.setattr(logger, "warning", lambda text, *values: lines.append(text % values))
    return lines
