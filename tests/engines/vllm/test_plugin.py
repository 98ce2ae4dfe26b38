"""The wheel's entry point, in a fresh process that has not imported the connector."""

import subprocess
import sys

PROGRAM = """
import sys
from vllm.config import KVTransferConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform

type(current_platform).check_and_update_config = lambda *_: None


def configure(transfer):
    EngineArgs(
        model=sys.argv[1],
        skip_tokenizer_init=True,
        disable_hybrid_kv_cache_manager=True,
        kv_transfer_config=transfer and KVTransferConfig(kv_role="kv_both", **transfer),
    ).create_engine_config()


configure(None)
configure({"kv_connector": "ExampleConnector"})
assert "_kvactor_plugins" in sys.modules and "kvactor" not in sys.modules

ours = {"kv_connector": "KvactorConnector", "kv_connector_module_path": "kvactor.vllm"}
ours |= {"kv_role": "kv_both", "kv_connector_extra_config": {"memory": {"siez": "1GiB"}}}
configure({"kv_connector": "MultiConnector", "kv_connector_extra_config": {"connectors": [ours]}})
"""


def test_it_imports_kvactor_only_where_that_is_configured_and_then_finds_a_mistake(model):
    command = [sys.executable, "-c", PROGRAM, model]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 1
    assert 'the nearest known key is "memory.size"' in result.stderr
