import json
import logging
import os

import pytest
import torch
from safetensors.torch import save_file

os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ["VLLM_TARGET_DEVICE"] = "cpu"


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch):
    """vLLM's CPU platform looks for kernels and adapts the configuration. None runs here."""
    from vllm.platforms import current_platform

    monkeypatch.setattr(type(current_platform), "check_and_update_config", lambda *_: None)


@pytest.fixture
def model(tmp_path):
    """A folder with a configuration and a file of weights, which nothing loads."""
    folder = tmp_path / "model"
    folder.mkdir()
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
    save_file({"weight": torch.zeros(64)}, folder / "model.safetensors")
    return folder


@pytest.fixture
def start(model, tmp_path):
    """Starts engines, and stops them after the test."""
    from vllm_rig import Engine

    engines = []

    def start(**options):
        config = {"memory": {"size": "32MiB"}, **options.pop("config", {})}
        # A loaded machine must not turn hits into timeouts.
        slow = dict.fromkeys(("match", "load", "save", "peer", "join"), "60s")
        config["timeouts"] = slow | config.get("timeouts", {})
        config["cluster"] = {"folder": str(tmp_path / "cluster"), **config.get("cluster", {})}
        engines.append(Engine(model, config=config, **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.stop()


@pytest.fixture
def caplog_vllm(caplog, monkeypatch):
    """vLLM's log does not reach the root logger by itself."""
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    return caplog
