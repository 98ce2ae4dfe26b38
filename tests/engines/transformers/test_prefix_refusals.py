import pytest
import torch
from prefix_support import TINY, prefill, prompt, tiny_model
from transformers import AutoConfig, AutoModel, DynamicCache, StaticCache
from transformers.cache_utils import Fp8QuantizedLayer

from kvactor import InvalidInput
from kvactor.transformers import PrefixCache

IDS = prompt(70)


def bare(kind, **config):
    return AutoModel.from_config(AutoConfig.for_model(kind, **config)).eval()


def llava():
    vision = {"model_type": "clip_vision_model", **TINY}
    return bare("llava", text_config={"model_type": "llama", **TINY}, vision_config=vision)


MODELS = {
    "DynamicSlidingWindowLayer": lambda: tiny_model("mistral", sliding_window=32),
    "LinearAttentionLayer": lambda: tiny_model("mamba"),
    "encoder-decoder": lambda: bare("t5", vocab_size=9, d_model=8, d_ff=8, num_layers=1),
    "multimodal": llava,
    "bidirectional": lambda: tiny_model(is_causal=False),
    "depends on what follows": lambda: bare("bert", **TINY),
    "leaves 0 in its DynamicCache": lambda: tiny_model("openai-gpt"),
    "training mode": lambda: tiny_model().train(),
    "offloaded or not loaded": lambda: tiny_model().to("meta"),
    "not a str": lambda: "gpt2",
}


@pytest.mark.parametrize("cause", MODELS)
def test_a_model_that_cannot_be_served(runtime, cause):
    model = MODELS[cause]()
    with pytest.raises(InvalidInput, match=cause):
        PrefixCache(runtime, model)


@pytest.mark.parametrize("size", [0, -1, 1.5])
def test_a_bad_block_size(runtime, size):
    with pytest.raises(InvalidInput, match="block"):
        PrefixCache(runtime, tiny_model(), block_tokens=size)


@pytest.mark.parametrize(
    ("cause", "ids", "options"),
    [
        ("batch of 2", IDS.repeat(2, 1), {}),
        ("hides some", IDS, {"attention_mask": [0] + [1] * 69}),
        ("69 flags for 70", IDS, {"attention_mask": torch.ones(1, 69)}),
        ("padding", [5, 0, 6], {}),
        ("ints", IDS.float(), {}),
        ("input_ids must be a sequence", "a prompt", {}),
        ("salt", IDS, {"salt": 7}),
    ],
)
def test_a_prompt_that_cannot_be_served(runtime, cause, ids, options):
    model = tiny_model()
    prefixes = PrefixCache(runtime, model)
    with pytest.raises(InvalidInput, match=cause):
        prefixes.restore(ids, **options)
    with pytest.raises(InvalidInput, match=cause):
        prefixes.save(ids, prefill(model, IDS), **options)


def test_a_token_that_both_pads_and_ends_a_turn(runtime):
    prefixes = PrefixCache(runtime, tiny_model(pad_token_id=2))
    assert prefixes.restore([5, 2, 6, 2]).get_seq_length() == 0
    for padded in ([2, 5, 6], [5, 6, 2, 2]):
        with pytest.raises(InvalidInput, match="padding"):
            prefixes.restore(padded)
        assert prefixes.restore(padded, attention_mask=[1] * len(padded)).get_seq_length() == 0


def test_assisted_decoding_is_refused_on_a_miss_as_on_a_hit(runtime):
    model = tiny_model()
    prefixes = PrefixCache(runtime, model)
    for _ in ("miss", "hit"):
        past = prefixes.restore(IDS)
        with pytest.raises(InvalidInput, match="assisted decoding"):
            model.generate(IDS, cache=past, max_new_tokens=4, prompt_lookup_num_tokens=3)
        prefill(model, IDS, past).activate_past_recording(recurrent_states_to_keep=1)
        prefixes.save(IDS, past).wait()


def one_short_layer(model):
    past = prefill(model, IDS)
    past.layers[1].crop(-30)
    return past


def quantised(model):
    past = prefill(model, IDS)
    past.layers[1] = Fp8QuantizedLayer.__new__(Fp8QuantizedLayer)
    return past


CACHES = {
    "holds 68 tokens": lambda model: prefill(model, IDS[:, :68]),
    "holds 0 tokens": lambda model: DynamicCache(config=model.config),
    "layer 1 of the cache holds 40": one_short_layer,
    "batch of 2": lambda model: prefill(model, IDS.repeat(2, 1)),
    "Fp8QuantizedLayer": quantised,
    "not a StaticCache": lambda model: StaticCache(model.config, max_cache_len=80),
    "not a NoneType": lambda _: None,
    "has 0 layers": lambda _: DynamicCache(),
    "has 3 layers": lambda _: prefill(tiny_model(num_hidden_layers=3), IDS),
    "torch.bfloat16": lambda _: prefill(tiny_model().bfloat16(), IDS),
    "4 heads of 8": lambda _: prefill(tiny_model(head_dim=8, num_key_value_heads=4), IDS),
}


@pytest.mark.parametrize("cause", CACHES)
def test_a_cache_that_cannot_be_saved(runtime, cause):
    model = tiny_model()
    prefixes, past = PrefixCache(runtime, model), CACHES[cause](model)
    with pytest.raises(InvalidInput, match=cause):
        prefixes.save(IDS, past)
    assert prefixes.restore(IDS).get_seq_length() == 0
