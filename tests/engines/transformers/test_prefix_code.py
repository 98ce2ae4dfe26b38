"""A model whose code has been changed never gets the blocks of the model that it was before."""

import functools
import importlib
import sys

import pytest
import torch
from prefix_support import generate, prefill, tiny_model
from test_prefix_identity import IDS, hit, saved
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama

from kvactor.transformers import PrefixCache

FORWARD = llama.LlamaMLP.forward
FACTOR = 1


def in_a_closure(patch, _model, factor):
    patch.setattr(llama.LlamaMLP, "forward", lambda self, x: factor * FORWARD(self, x))


def in_a_default(patch, _model, factor):
    patch.setattr(llama.LlamaMLP, "forward", lambda self, x, by=factor: by * FORWARD(self, x))


def in_a_tensor(patch, model, factor):
    in_a_closure(patch, model, torch.tensor(factor))


def by_the_global(self, x):
    return FACTOR * FORWARD(self, x)


def in_a_global(patch, _model, factor):
    patch.setattr(llama.LlamaMLP, "forward", by_the_global)
    patch.setitem(globals(), "FACTOR", factor)


def by_an_argument(self, x, by):
    return by * FORWARD(self, x)


def in_a_partial(patch, _model, factor):
    patch.setattr(llama.LlamaMLP, "forward", functools.partialmethod(by_an_argument, by=factor))


def in_a_helper(patch, _model, factor):
    patch.setattr(llama, "rotate_half", lambda x: factor * x)


def in_a_function_of_torch(patch, _model, factor):
    patch.setattr(torch.nn.functional, "silu", lambda x, **_: factor * x)


def in_the_attention(patch, model, factor):
    def attend(module, query, *others, **options):
        return llama.eager_attention_forward(module, factor * query, *others, **options)

    patch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "sdpa", attend)
    assert model.config._attn_implementation == "sdpa"


def in_an_attribute(patch, model, factor):
    patch.setattr(model.model.layers[0].self_attn, "scaling", factor)


def in_another_library_function(patch, _model, factor):
    patch.setattr(torch.nn.functional, "silu", {2: torch.sin, 3: torch.cos}[factor])


def in_one_objects_forward(patch, model, factor):
    activations = {2: torch.nn.functional.relu, 3: torch.nn.functional.elu}
    patch.setitem(vars(model.model.layers[0].mlp), "forward", activations[factor])


def in_the_place_of_a_class(patch, model, factor):
    patch.setitem(model.model.layers[factor - 2].mlp._modules, "act_fn", torch.nn.Tanh().eval())


@pytest.mark.parametrize(
    "change",
    [
        in_a_closure,
        in_a_default,
        in_a_tensor,
        in_a_global,
        in_a_partial,
        in_a_helper,
        in_a_function_of_torch,
        in_the_attention,
        in_an_attribute,
        in_another_library_function,
        in_one_objects_forward,
        in_the_place_of_a_class,
    ],
)
def test_patches_that_differ_in_one_value_miss(runtime, monkeypatch, change):
    plain = saved(runtime, model := tiny_model())
    live = PrefixCache(runtime, model)
    keys = []
    for factor in (2, 3):
        with monkeypatch.context() as patch:
            change(patch, model, factor)
            for prefixes in (live, PrefixCache(runtime, model)):
                assert not hit(prefixes)
            prefixes.save(IDS, past := prefill(model, IDS)).wait()
            live.save(IDS, past).wait()
            assert hit(live)
            keys.append(past.layers[1].keys)
    assert not torch.equal(*keys)
    assert hit(plain)


def test_a_revision_vouches_for_a_patch_as_it_is(runtime, monkeypatch, caplog):
    in_a_global(monkeypatch, model := tiny_model(), 2)
    vouched = PrefixCache(runtime, model, revision="doubled")
    vouched.save(IDS, prefill(model, IDS)).wait()
    assert hit(PrefixCache(runtime, tiny_model(), revision="doubled"))
    assert not caplog.messages
    in_a_global(monkeypatch, model, 3)
    assert not hit(vouched)
    assert "revision=" in caplog.text


class Steering:
    def __init__(self):
        self.factor = 2
        self.calls = 0

    def __call__(self, _module, _inputs, output):
        self.calls += 1
        return self.factor * output


@pytest.mark.parametrize("is_method", [False, True])
def test_a_hooks_setting_counts_and_its_own_count_does_not(runtime, is_method):
    model, steering = tiny_model(), Steering()
    model.model.layers[0].mlp.register_forward_hook(steering.__call__ if is_method else steering)
    prefixes = saved(runtime, model)
    past = prefixes.restore(IDS)
    prefixes.save(generate(model, IDS, past), past).wait()
    assert hit(prefixes)
    steering.factor = 3
    assert not hit(prefixes)


def test_an_installed_package_is_known_by_its_version(runtime, tmp_path, monkeypatch, caplog):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "fast_kernels.py").write_text(
        "__version__ = '1'\n"
        "def forward(self, x): return 2 * x\n"
        "def scaled(by): return lambda self, x: by * x\n"
    )
    monkeypatch.syspath_prepend(folder)
    package = importlib.import_module("fast_kernels")
    try:
        monkeypatch.setattr(llama.LlamaMLP, "forward", package.forward)
        saved(runtime, model := tiny_model())
        assert hit(PrefixCache(runtime, model))
        assert not caplog.messages
        package.__version__ = "2"
        assert not hit(PrefixCache(runtime, model))
        monkeypatch.setattr(llama.LlamaMLP, "forward", package.scaled(torch.tensor(2)))
        saved(runtime, model)
        assert not hit(PrefixCache(runtime, model))
    finally:
        del sys.modules["fast_kernels"]


@pytest.mark.parametrize("is_whole", [False, True])
def test_compiled_models_share_with_each_other(runtime, caplog, is_whole):
    def compiled():
        model = tiny_model()
        if is_whole:
            return torch.compile(model, backend="eager")
        model.forward = torch.compile(model.forward, backend="eager")
        return model

    prefixes = PrefixCache(runtime, model := compiled())
    past = prefill(model, IDS, prefixes.restore(IDS))
    prefixes.save(IDS, past).wait()
    assert hit(PrefixCache(runtime, compiled()))
    assert "revision=" not in caplog.text
