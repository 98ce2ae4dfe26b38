"""The user's code passes for a library's neither by its wrapper nor by its name."""

import contextlib
import functools
import importlib.util
import sys
from unittest import mock

import pytest
import torch
from prefix_support import prefill, tiny_model
from test_prefix_identity import IDS, hit, saved
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama

from kvactor.transformers import PrefixCache

WRAPPERS = {
    "no_grad": torch.no_grad(),
    "inference_mode": torch.inference_mode(),
    "disable": torch.compiler.disable,
    "compile": functools.partial(torch.compile, backend="eager"),
    "partial": lambda code: functools.wraps(code)(functools.partial(code)),
    "nested": lambda code: torch.no_grad()(torch.inference_mode()(code)),
}


def as_a_hook(_patch, model, wrap):
    model.model.layers[0].mlp.register_forward_hook(wrap(lambda _, __, output: 3 * output))


def as_the_attention(patch, _model, wrap):
    def sdpa_attention_forward(_module, query, *_, **__):
        return query, None

    patch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "sdpa", wrap(sdpa_attention_forward))


def as_a_function_of_torch(patch, _model, wrap):
    def silu(x, **_):
        return 3 * x

    patch.setattr(torch.nn.functional, "silu", wrap(silu))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("install", [as_a_hook, as_the_attention, as_a_function_of_torch])
def test_own_code_in_a_librarys_wrapper_misses(runtime, monkeypatch, caplog, install, wrapper):
    prefixes = saved(runtime, model := tiny_model())
    install(monkeypatch, model, WRAPPERS[wrapper])
    assert not hit(prefixes)
    assert "revision=" in caplog.text
    prefixes.save(IDS, prefill(model, IDS, prefixes.restore(IDS))).wait()
    assert hit(prefixes)


@contextlib.contextmanager
def imported(file, source):
    """It takes the place of any module with that name."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(source)
    name = file.parent.name if file.stem == "__init__" else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, name, module)
        yield module


@pytest.mark.parametrize("file", ["kernels.py", "accelerate/__init__.py", "colorsys.py"])
def test_own_file_with_a_librarys_name_is_not_known(runtime, tmp_path, monkeypatch, caplog, file):
    model = tiny_model()
    with imported(tmp_path / file, "def forward(self, x): return 2 * x") as own:
        monkeypatch.setattr(llama.LlamaMLP, "forward", own.forward)
        saved(runtime, model)
        assert not hit(PrefixCache(runtime, model))
    assert "revision=" in caplog.text


def test_a_checkout_of_transformers_is_shared_only_by_revision(runtime, tmp_path):
    model = tiny_model()
    # transformers replaces its own entry in `sys.modules` when some of its modules are imported.
    library = sys.modules["transformers"]
    with mock.patch.object(library, "__file__", str(tmp_path / "transformers/__init__.py")):
        assert hit(saved(runtime, model))
        assert not hit(PrefixCache(runtime, model))
        PrefixCache(runtime, model, revision="a").save(IDS, prefill(model, IDS)).wait()
        assert hit(PrefixCache(runtime, model, revision="a"))


@pytest.mark.parametrize("folder", ["site-packages", "target"])
def test_an_installed_package_is_known_by_its_version(
    runtime, tmp_path, monkeypatch, caplog, folder
):
    if folder == "target":
        (record := tmp_path / "target/fast_kernels-1.dist-info").mkdir(parents=True)
        (record / "RECORD").touch()
    source = (
        "__version__ = '1'\n"
        "def forward(self, x): return 2 * x\n"
        "def scaled(by): return lambda self, x: by * x\n"
    )
    with imported(tmp_path / folder / "fast_kernels/__init__.py", source) as package:
        monkeypatch.setattr(llama.LlamaMLP, "forward", package.forward)
        saved(runtime, model := tiny_model())
        assert hit(PrefixCache(runtime, model))
        assert not caplog.messages
        package.__version__ = "2"
        assert not hit(PrefixCache(runtime, model))
        monkeypatch.setattr(llama.LlamaMLP, "forward", package.scaled(torch.tensor(2)))
        saved(runtime, model)
        assert not hit(PrefixCache(runtime, model))
