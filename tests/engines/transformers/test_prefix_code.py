"""A model whose code has been changed never gets the blocks of the model that it was before."""

import functools

import pytest
import torch
from prefix_support import prefill, tiny_model
from test_prefix_identity import IDS, hit, saved
from transformers import cache_utils, masking_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama

from kvactor.transformers import PrefixCache
from kvactor.transformers._code import ModelCode

FORWARD = llama.LlamaMLP.forward
FACTOR = 1
SDPA = torch.nn.functional.scaled_dot_product_attention
UPDATE = cache_utils.DynamicLayer.update
MASKS = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS._global_mapping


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


def in_a_partial_for_a_function_of_torch(patch, _model, factor):
    patch.setattr(torch.nn.functional, "silu", functools.partial(scale, by=factor))


def scale(x, by, **_):
    return by * x


def in_a_partial_of_library_code(patch, _model, factor):
    elu = functools.partial(torch.nn.functional.elu, alpha=factor)
    patch.setattr(torch.nn.functional, "silu", functools.wraps(torch.nn.functional.silu)(elu))


def in_the_kernel_of_torch(patch, _model, factor):
    def attend(query, *others, **options):
        return SDPA(factor * query, *others, **options)

    patch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)


def in_the_mask(patch, _model, factor):
    def mask(**options):
        return masking_utils.sdpa_mask(**options | window(factor))

    patch.setitem(MASKS, "sdpa", mask)


def window(tokens):
    return {
        "mask_function": masking_utils.sliding_window_causal_mask_function(tokens),
        "allow_is_causal_skip": False,
    }


def in_a_helper_of_the_mask(patch, model, factor):
    patch.setattr(model.config, "_attn_implementation", "eager")
    patch.setattr(masking_utils, "causal_mask_function", lambda _, __, q, kv: kv <= q // factor)


def in_the_cache(patch, _model, factor):
    def update(self, keys, *others, **options):
        return UPDATE(self, factor * keys, *others, **options)

    patch.setattr(cache_utils.DynamicLayer, "update", update)


def in_the_scaling_of_rope(patch, model, factor):
    patch.setattr(model.model.rotary_emb, "attention_scaling", factor)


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
        in_a_partial_for_a_function_of_torch,
        in_a_partial_of_library_code,
        in_the_kernel_of_torch,
        in_the_mask,
        in_a_helper_of_the_mask,
        in_the_cache,
        in_the_scaling_of_rope,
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


def test_an_attribute_that_only_the_kernel_reads_counts(runtime):
    prefixes = saved(runtime, model := tiny_model())
    model.model.layers[0].self_attn.is_causal = 0  # With False, the model is refused.
    assert not hit(prefixes)


def test_a_kernel_with_the_mask_of_another_misses(runtime, monkeypatch):
    prefixes = saved(runtime, tiny_model())
    monkeypatch.setitem(MASKS, "sdpa", masking_utils.flash_attention_mask)
    assert not hit(prefixes)


def test_a_kernel_in_a_registry_of_the_models_own_misses(runtime, monkeypatch):
    monkeypatch.setattr(llama, "ALL_ATTENTION_FUNCTIONS", type(ALL_ATTENTION_FUNCTIONS)())
    prefixes = saved(runtime, tiny_model())
    llama.ALL_ATTENTION_FUNCTIONS["sdpa"] = lambda _, query, *__, **___: (query, None)
    assert not hit(prefixes)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "qwen3"])
def test_neither_the_kernel_nor_a_run_changes_what_stock_code_is_known_by(kind):
    def code():
        found = ModelCode(model.config, list(model.named_modules()))
        return found.description, found.unknown

    model = tiny_model(kind)
    description, _ = code()
    model(IDS, output_hidden_states=True)
    for kernel in ("eager", "sdpa", "flash_attention_2", "flex_attention"):
        model.config._attn_implementation = kernel
        assert code() == (description, [])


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
