"""Through the wheel's entry point, SGLang's launcher finds mistakes before any model loads."""

import json
import subprocess
import sys

import pytest
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs
from sglang_rig import BACKEND

import kvactor

TYPO = {"memory": {"siez": "1GiB"}}


@pytest.fixture
def model(tmp_path):
    settings = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    return str(tmp_path)


@pytest.fixture
def check(model):
    load_plugins()

    def check(extra, **changes):
        text = extra if isinstance(extra, str) else json.dumps(BACKEND | extra)
        given = {"enable_hierarchical_cache": True, "hicache_storage_backend": "dynamic"}
        given |= {"hicache_storage_backend_extra_config": text, **changes}
        arguments = ServerArgs(model_path=model, device="cpu", **given)
        arguments.resolve_once()
        arguments.check_server_args()

    return check


@pytest.mark.parametrize(
    ("extra", "arguments", "cause"),
    [
        (TYPO, {}, r"memory\.size"),
        ({"revision": 7}, {}, "revision must be a string"),
        ({"memory": {"size": "60TiB"}}, {}, "this host has"),
        ({"disk": {"path": f"{__file__}/kv"}}, {}, "is no folder"),
        ({"cluster": {"credential": __file__}}, {}, r"cluster\.credential"),
        ({}, {"hicache_mem_layout": "page_first_kv_split"}, "hicache-mem-layout"),
    ],
)
def test_a_mistake_stops_the_launch(check, extra, arguments, cause):
    check({})
    with pytest.raises(kvactor.InvalidInput, match=cause):
        check(extra, **arguments)


def test_only_an_extra_config_that_kvactor_will_get_is_checked(check, tmp_path):
    check(TYPO, enable_hierarchical_cache=False)
    check(TYPO | {"module_path": "another.backend"})
    (file := tmp_path / "extra.json").write_text(json.dumps(BACKEND | TYPO))
    with pytest.raises(kvactor.InvalidInput, match=r"memory\.size"):
        check(f"@{file}")


def test_a_server_without_kvactor_does_not_import_it(model):
    program = """if True:
        import sys
        from sglang.srt.plugins import load_plugins
        from sglang.srt.server_args import ServerArgs

        load_plugins()
        arguments = ServerArgs(model_path=sys.argv[1], device="cpu")
        arguments.resolve_once()
        arguments.check_server_args()
        print("_kvactor_plugins" in sys.modules, "kvactor" in sys.modules)
    """
    command = [sys.executable, "-c", program, model]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.stdout.endswith("True False\n"), result.stderr
