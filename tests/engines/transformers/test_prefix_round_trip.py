import gc
import weakref

import pytest
import torch
from prefix_support import AMPLE, digest, generate, prefill, prompt, start, tensors, tiny_model

import kvactor
from kvactor import Code
from kvactor.transformers import PrefixCache

MLA = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 12,
    "first_k_dense_replace": 2,
}
MODELS = {
    "llama": {},
    "bf16": {"dtype": torch.bfloat16},
    "fp16": {"dtype": torch.float16},
    "one_head": {"num_key_value_heads": 1},
    "gpt2": {"kind": "gpt2"},
    "qwen3": {"kind": "qwen3", "head_dim": 24},
    "mla": {"kind": "deepseek_v3", **MLA},
}


def saved(runtime, tokens=70, **options):
    model, ids = tiny_model(), prompt(tokens)
    prefixes, past = PrefixCache(runtime, model, **options), prefill(model, ids)
    prefixes.save(ids, past).wait()
    return prefixes, model, ids, past


@pytest.mark.parametrize("name", MODELS)
def test_what_is_restored_is_what_was_saved(runtime, name):
    model, ids = tiny_model(**MODELS[name]), prompt(70)
    prefixes = PrefixCache(runtime, model)
    first = prefixes.restore(ids)
    assert first.get_seq_length() == 0
    expected = generate(model, ids, first)
    assert prefixes.save(ids, first).wait().blocks == 4

    second = PrefixCache(runtime, tiny_model(**MODELS[name])).restore(ids)
    assert second.get_seq_length() == 64
    assert digest(second, 64) == digest(first, 64)
    assert torch.equal(generate(model, ids, second), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_save_waits_for_the_current_stream(runtime):
    model, ids = tiny_model().cuda(), prompt(70).cuda()
    prefixes, past = PrefixCache(runtime, model), prefill(model, ids)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        past.layers[-1].values.fill_(3)
        prefixes.save(ids, past).wait()
        restored = prefixes.restore(ids)
    torch.cuda.synchronize()
    for got, wanted in zip(tensors(restored), tensors(past), strict=True):
        assert torch.equal(got, wanted[:, :, :64])


@pytest.mark.parametrize(("tokens", "restored"), [(0, 0), (1, 0), (16, 0), (17, 16), (64, 48)])
def test_a_token_is_always_left_to_compute(runtime, tokens, restored):
    prefixes, _, ids, _ = saved(runtime)
    assert prefixes.restore(ids[:, :tokens]).get_seq_length() == restored


def test_a_prompt_that_branches_gets_the_blocks_before_the_branch(runtime):
    prefixes, model, ids, _ = saved(runtime, block_tokens=5)
    branch = torch.cat([ids[:, :43], prompt(30, seed=1)], dim=1)
    past = prefixes.restore(branch)
    assert past.get_seq_length() == 40
    assert torch.equal(generate(model, branch, past), generate(model, branch))
    report = prefixes.save(branch, past).wait()
    assert report.codes == [Code.ALREADY_STORED] * 8 + [Code.OK] * 6


def test_the_answer_is_saved_for_the_next_turn_except_its_last_token(runtime):
    model, ids = tiny_model(), prompt(40)
    prefixes = PrefixCache(runtime, model, block_tokens=4)
    past = prefixes.restore(ids)
    turn = generate(model, ids, past)
    assert prefixes.save(turn, past).wait().blocks == 11
    following = torch.cat([turn, prompt(9, seed=1)], dim=1)
    past = prefixes.restore(following)
    assert past.get_seq_length() == 44
    assert torch.equal(generate(model, following, past), generate(model, following))


def test_beam_search_starts_from_a_repeated_prefix(runtime):
    prefixes, model, ids, _ = saved(runtime)
    past = prefixes.restore(ids)
    past.batch_repeat_interleave(2)
    beams = {"num_beams": 2, "max_new_tokens": 4}
    assert torch.equal(model.generate(ids, cache=past, **beams), model.generate(ids, **beams))


def test_a_prompt_shorter_than_a_block_saves_nothing(runtime):
    prefixes, _, ids, past = saved(runtime, tokens=5)
    assert prefixes.save(ids, past).wait().codes == []


def test_tokens_are_a_tensor_a_row_or_a_list(runtime):
    prefixes, _, ids, _ = saved(runtime)
    for form in (ids[0], ids.int(), ids.numpy(), ids.tolist(), ids[0].tolist()):
        assert prefixes.restore(form).get_seq_length() == 64


def test_a_load_fills_the_tensors_that_the_cache_uses(runtime, monkeypatch):
    prefixes, _, ids, _ = saved(runtime)
    addresses = []

    def layout(arrays, axis):
        arrays = list(arrays)
        addresses.extend(array.data_ptr() for array in arrays)
        return kvactor.PagedLayout(arrays, axis)

    monkeypatch.setattr("kvactor.transformers.PagedLayout", layout)
    past = prefixes.restore(ids)
    assert addresses == [tensor.data_ptr() for tensor in tensors(past)]
    addresses.clear()
    prefixes.save(ids[:, :40], past).wait()
    assert addresses == [tensor.data_ptr() for tensor in tensors(past)]


def test_a_cache_may_be_dropped_while_it_is_saved(runtime):
    model, ids = tiny_model(), prompt(500)
    prefixes = PrefixCache(runtime, model)
    past = prefill(model, ids, prefixes.restore(ids))
    expected, gone = digest(past, 496), weakref.ref(past)
    operation = prefixes.save(ids, past)
    del past
    gc.collect()
    assert gone() is None
    prefill(model, prompt(500, seed=1))
    operation.wait()
    assert digest(prefixes.restore(ids), 496) == expected


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_every_grad_mode_works(runtime, mode):
    with mode():
        model, ids = tiny_model(), prompt(70)
        prefixes = PrefixCache(runtime, model)
        past = model(ids, use_cache=True).cache
        prefixes.save(ids, past).wait()
        assert digest(prefixes.restore(ids), 64) == digest(past, 64)


@pytest.mark.parametrize("axes", [(1, 2), (2, 3)])
def test_transposed_tensors_are_saved_by_their_values(runtime, axes):
    model, ids = tiny_model(), prompt(70)
    prefixes, past = PrefixCache(runtime, model), prefill(model, ids)
    past.layers[0].keys = past.layers[0].keys.transpose(*axes).contiguous().transpose(*axes)
    prefixes.save(ids, past).wait()
    assert digest(prefixes.restore(ids), 64) == digest(past, 64)


def test_a_full_pool_keeps_the_head_of_the_prompt():
    model, ids = tiny_model(), prompt(70)
    with start(memory={"size": "16MiB", "max_blocks": 2}) as runtime:
        prefixes = PrefixCache(runtime, model)
        assert prefixes.save(ids, prefill(model, ids)).status().code is Code.NO_SPACE
        past = prefixes.restore(ids)
    assert past.get_seq_length() == 32
    assert torch.equal(generate(model, ids, past), generate(model, ids))


def test_a_load_that_is_out_of_time_restores_nothing(caplog):
    with start(timeouts=AMPLE | {"load": "1ns"}) as runtime:
        prefixes, model, ids, _ = saved(runtime)
        past = prefixes.restore(ids)
    assert past.get_seq_length() == 0
    assert "0 of 4 blocks" in caplog.text
    assert torch.equal(generate(model, ids, past), generate(model, ids))


def test_a_closed_runtime_restores_nothing(runtime):
    prefixes, model, ids, past = saved(runtime)
    runtime.close()
    assert prefixes.restore(ids).get_seq_length() == 0
    assert prefixes.save(ids, past).status().code is Code.SHUT_DOWN
    model.bfloat16()
    assert prefixes.restore(ids).get_seq_length() == 0
