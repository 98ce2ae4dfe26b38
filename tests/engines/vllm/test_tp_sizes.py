"""Engines of different tensor-parallel sizes. The forward pass checks the bytes of each head."""

import itertools
import json

import pytest
from test_hand_off import decode, prefill
from vllm_rig import prompt

import kvactor

SHARED = {"cluster": {"name": "shared"}, "share_between_tp_sizes": True}


@pytest.fixture
def with_tp(start):
    def with_tp(tp, heads=2, config=SHARED, **shape):
        share = {"kv_heads": max(heads // tp, 1), "replicas": max(tp // heads, 1)}
        return start(
            config=config,
            tp=tp,
            overrides={"num_key_value_heads": heads, "num_attention_heads": 8},
            **share | shape,
        )

    return with_tp


@pytest.mark.parametrize(
    "shape",
    [
        {"layout": "LBHNC"},
        {"layout": "LBNHC", "heads": 4},
        {"layout": "LBHNC", "kernel_block": 4},
        {"layout": "BLNHC", "kinds": ("window", "full") * 2},
        {"kinds": ("mla",) * 2, "replicas": None},
    ],
    ids=str,
)
def test_every_size_hits_the_blocks_of_every_other(with_tp, shape):
    engines = [with_tp(tp, **shape) for tp in (1, 2, 4)]
    for seed, (writer, reader) in enumerate(itertools.permutations(engines, 2)):
        tokens = prompt(seed, 100)
        assert [writer.hit(tokens), reader.hit(tokens)] == [0, 96]


def test_a_prompt_is_handed_off_to_another_size(with_tp):
    producer, consumer = with_tp(2), with_tp(1)
    tokens = prompt(1, 100)
    parameters = prefill(producer, tokens)
    producer.drain()
    assert decode(consumer, tokens, parameters) == 1


def test_both_engines_must_ask_for_it(with_tp):
    tokens = prompt(1, 100)
    with_tp(2).hit(tokens)
    plain = {"cluster": {"name": "shared"}}
    assert [with_tp(tp, config=plain).hit(tokens) for tp in (1, 2)] == [0, 0]


def test_what_is_not_kept_by_head_is_refused(with_tp):
    with pytest.raises(kvactor.InvalidInput, match="recurrent state"):
        with_tp(2, kinds=("mamba", "full"))
    with pytest.raises(kvactor.InvalidInput, match="no even share of the model's 2"):
        with_tp(2, kv_heads=2)


def test_a_head_that_may_not_be_a_copy_is_refused(with_tp, model):
    settings = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(settings | {"swa_num_key_value_heads": 4}))
    with pytest.raises(kvactor.InvalidInput, match="which ranks hold the same head"):
        with_tp(4)
