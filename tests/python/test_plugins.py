"""The entry points that every vLLM and SGLang runs, in engines that they do not know."""

import tomllib

import pytest
import rig

PROJECT = tomllib.loads((rig.ROOT / "pyproject.toml").read_text())["project"]
PROGRAM = """
import pkgutil, sys, types

engine = types.SimpleNamespace({engine})
sys.modules["vllm.config"] = sys.modules["sglang.srt.server_args"] = engine
pkgutil.resolve_name("{target}")()
for kind in vars(engine).values():
    assert kind().__post_init__(1) == kind().check_server_args(1) == 1
print("kvactor" in sys.modules)
"""
WITHOUT_FIELDS = (
    "type('', (), dict.fromkeys(['__post_init__', 'check_server_args'], lambda _, x: x))"
)


@pytest.mark.parametrize(
    "engine", ["", f"VllmConfig={WITHOUT_FIELDS}, ServerArgs={WITHOUT_FIELDS}"]
)
@pytest.mark.parametrize("group", PROJECT["entry-points"])
def test_an_unknown_engine_is_left_as_it_is(group, engine):
    target = PROJECT["entry-points"][group]["kvactor"]
    result = rig.python("-c", PROGRAM.format(engine=engine, target=target))
    assert (result.stdout, result.stderr) == ("False\n", "")
