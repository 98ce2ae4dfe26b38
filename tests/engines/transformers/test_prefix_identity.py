"""Equal tokens hit only if all else that the keys and values depend on is equal too."""

import copy
import functools
import sys

import pytest
import torch
from prefix_support import generate, prefill, prompt, start, tiny_model

from kvactor import InvalidInput
from kvactor.transformers import PrefixCache

IDS = prompt(70)


def saved(runtime, model, ids=IDS, **options):
    prefixes = PrefixCache(runtime, model)
    prefixes.save(ids, prefill(model, ids), **options).wait()
    assert hit(prefixes, ids, **options)
    return prefixes


def hit(prefixes, ids=IDS, **options):
    return prefixes.restore(ids, **options).get_seq_length() > 0


def test_salts_keep_tenants_apart(runtime):
    prefixes = saved(runtime, tiny_model(), salt="alice")
    assert hit(prefixes, salt=b"alice")
    assert not hit(prefixes, salt="bob")
    assert not hit(prefixes)


@pytest.mark.parametrize(
    "change",
    [
        {"name_or_path": "another"},
        {"dtype": torch.bfloat16},
        {"rms_norm_eps": 1e-3},
        {"hidden_act": "gelu"},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.0}},
        {"num_attention_heads": 8, "num_key_value_heads": 4},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_config_misses_also_after_a_restart(tmp_path, change):
    disk = {"path": tmp_path, "size": "16MiB"}
    with start(disk=disk) as runtime:
        saved(runtime, tiny_model()).flush().wait()
    with start(disk=disk) as runtime:
        assert not hit(PrefixCache(runtime, tiny_model(**change)))
        assert hit(PrefixCache(runtime, tiny_model(use_cache=False)))


def test_another_revision_or_block_size_misses(runtime):
    model = tiny_model()
    saved(runtime, model)
    assert not hit(PrefixCache(runtime, model, revision="2"))
    assert not hit(PrefixCache(runtime, model, block_tokens=8))


def test_dtypes_of_one_size_miss(runtime):
    saved(runtime, tiny_model().bfloat16())
    assert not hit(PrefixCache(runtime, tiny_model().half()))


def test_autocast_has_blocks_of_its_own(runtime):
    model = tiny_model()
    prefixes = saved(runtime, model)
    with torch.autocast("cpu", torch.bfloat16):
        assert not hit(prefixes)
        prefixes.save(IDS, prefill(model, IDS)).wait()
        assert hit(prefixes)
    assert hit(prefixes)


def test_one_changed_bit_in_any_weight_misses(runtime):
    saved(runtime, tiny_model())
    model = tiny_model()
    for weight in model.parameters():
        for index in (weight.numel() // 3, -1):
            bits = weight.data.view(-1).view(torch.int32)
            bits[index] ^= 1
            assert not hit(PrefixCache(runtime, model))
            bits[index] ^= 1
    assert hit(PrefixCache(runtime, model))


def test_two_swapped_embeddings_miss(runtime):
    saved(runtime, tiny_model())
    model = tiny_model()
    embeddings = model.get_input_embeddings().weight.data
    embeddings[[5, 6]] = embeddings[[6, 5]]
    assert not hit(PrefixCache(runtime, model))


@pytest.mark.parametrize(
    "update",
    [
        lambda weight: weight[3, 5].add_(1),
        lambda weight: weight.data.mul_(1.01),
        lambda weight: weight.data[3, 5].add_(1),
        lambda weight: setattr(weight, "data", weight.data.roll(1, 0)),
    ],
    ids=["in_place", "through_data", "one_value_through_data", "replaced"],
)
def test_a_live_update_misses_until_it_is_undone(runtime, update):
    model = tiny_model()
    prefixes = saved(runtime, model)
    with torch.no_grad():
        update(model.model.layers[0].self_attn.k_proj.weight)
    assert not hit(prefixes)
    model.load_state_dict(tiny_model().state_dict())
    assert hit(prefixes)


def test_hooks_are_shared_only_by_revision(runtime, caplog):
    def steered(factor):
        model = tiny_model()
        model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output * factor)
        return model

    saved(runtime, tiny_model())
    saved(runtime, steered(2))
    assert "revision=" in caplog.text
    assert not hit(PrefixCache(runtime, steered(3)))

    vouched = PrefixCache(runtime, model := steered(2), revision="doubled")
    vouched.save(IDS, prefill(model, IDS)).wait()
    assert hit(PrefixCache(runtime, steered(2), revision="doubled"))
    with model.model.layers[0].register_forward_pre_hook(lambda *_: None):
        assert not hit(vouched)
    assert hit(vouched)


def test_a_patched_class_and_other_remote_code_miss(runtime, monkeypatch):
    model = tiny_model()
    prefixes = saved(runtime, model)
    with monkeypatch.context() as patch:
        patch.setattr(type(model.model.norm), "forward", lambda _, hidden: hidden)
        assert not hit(prefixes)
    assert hit(prefixes)
    code = sys.modules[type(model).__module__]
    monkeypatch.setattr(code, "__transformers_module_hash__", "edited", raising=False)
    assert not hit(prefixes)


def test_a_cache_of_the_old_weights_is_not_saved_under_the_new(runtime):
    model = tiny_model()
    prefixes = PrefixCache(runtime, model)
    past = prefill(model, IDS, prefixes.restore(IDS))
    model.model.norm.weight.data.mul_(2)
    for stale in (past, copy.deepcopy(past)):
        with pytest.raises(InvalidInput, match="changed since restore"):
            prefixes.save(IDS, stale)


DYNAMIC = {
    "max_position_embeddings": 48,
    "rope_parameters": {"rope_type": "dynamic", "factor": 4.0},
}
LONGROPE = {
    "max_position_embeddings": 192,
    "rope_parameters": {
        "rope_type": "longrope",
        "factor": 4.0,
        "original_max_position_embeddings": 48,
        "short_factor": [1.0] * 8,
        "long_factor": [4.0] * 8,
    },
}


@pytest.mark.parametrize(("rope", "longest"), [(DYNAMIC, 47), (LONGROPE, 48)])
def test_rope_that_rescales_is_cached_only_below_its_threshold(runtime, rope, longest):
    model = tiny_model(**rope)
    short = IDS[:, :longest]
    keys = [prefill(model, ids).layers[0].keys[:, :, :16] for ids in (short, IDS)]
    assert not torch.allclose(*keys, atol=1e-3)

    prefixes = PrefixCache(runtime, model)
    long = prefill(model, IDS, prefixes.restore(IDS))
    assert prefixes.save(short, long).wait().blocks == 0
    long.crop(-40)
    assert prefixes.save(IDS[:, :30], long).wait().blocks == 0

    prefixes.save(short, prefill(model, short)).wait()
    assert not hit(prefixes, IDS[:, : longest + 1])
    prefill(model, IDS)
    past = prefixes.restore(short)
    assert past.get_seq_length() == 32
    assert torch.equal(generate(model, short, past), generate(model, short))


@pytest.fixture
def peft():
    return pytest.importorskip("peft")


def lora(peft, **changes):
    targets = ["k_proj", "v_proj"]
    return peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=targets, init_lora_weights=False, **changes
    )


def test_each_state_of_the_adapters_has_blocks_of_its_own(runtime, peft):
    model = peft.get_peft_model(tiny_model(), lora(peft), "first")
    model.add_adapter("second", lora(peft))
    prefixes = saved(runtime, model.eval())
    with model.disable_adapter():
        assert not hit(prefixes)
    with peft.helpers.rescale_adapter_scale(model, 0.5):
        assert not hit(prefixes)
    model.set_adapter("second")
    assert not hit(prefixes)
    model.set_adapter("first")
    past = prefixes.restore(IDS)
    assert past.get_seq_length() == 64
    assert torch.equal(generate(model, IDS, past), generate(model, IDS))
    model.merge_adapter()
    assert not hit(prefixes)


def test_adapters_that_transformers_manages_count_too(runtime, peft):
    model = tiny_model()
    prefixes = saved(runtime, model)
    model.add_adapter(lora(peft), "first")
    model.eval()
    assert not hit(prefixes)
    prefixes.save(IDS, prefill(model, IDS)).wait()
    model.disable_adapters()
    assert not hit(prefixes)
    model.enable_adapters()
    assert hit(prefixes)


def test_adapters_that_tokens_do_not_describe_are_refused(runtime, peft):
    tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)
    for adapter, cause in [(tuning, "virtual"), (lora(peft, alora_invocation_tokens=[7]), "aLoRA")]:
        with pytest.raises(InvalidInput, match=cause):
            PrefixCache(runtime, peft.get_peft_model(tiny_model(), adapter).eval())


def test_a_live_transpose_and_a_live_swap_of_distant_embeddings_miss(runtime):
    model = tiny_model(vocab_size=1100)
    prefixes = saved(runtime, model)
    embeddings = model.get_input_embeddings().weight.data
    for is_restored in (False, True):
        embeddings[[5, 1026]] = embeddings[[1026, 5]]
        assert hit(prefixes) == is_restored
    square = model.model.layers[0].self_attn.q_proj.weight
    square.data = square.data.t()
    assert not hit(prefixes)


def test_a_global_hook_and_a_wrapper_that_looks_like_the_original_miss(runtime, monkeypatch):
    def doubled(forward):
        return functools.wraps(forward)(lambda *inputs: 2 * forward(*inputs))

    model = tiny_model()
    prefixes = saved(runtime, model)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert not hit(prefixes)
    mlp = model.model.layers[0].mlp
    for owner in (type(mlp), mlp):
        with monkeypatch.context() as patch:
            patch.setattr(owner, "forward", doubled(owner.forward))
            assert not hit(prefixes)
        assert hit(prefixes)


def test_a_forward_that_is_made_of_library_code_misses(runtime, monkeypatch):
    model = tiny_model()
    prefixes = saved(runtime, model)
    first, second = (layer.mlp for layer in model.model.layers[:2])
    for forward in (second.forward, functools.partial(torch.nn.functional.elu, alpha=2)):
        monkeypatch.setattr(first, "forward", forward)
        assert not hit(prefixes)
    monkeypatch.setattr(first, "forward", type(first).forward.__get__(first))
    assert hit(prefixes)
