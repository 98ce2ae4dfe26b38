"""Weights and adapters that change while an engine runs. The forward pass checks every byte."""

import pytest
import torch
from safetensors.torch import save_file
from vllm.config import LoRAConfig
from vllm.lora.request import LoRARequest
from vllm_rig import prompt

SHARED = {"cluster": {"name": "shared"}}
TOKENS = prompt(1, 100)


def write_weights(folder, value, name="model"):
    folder.mkdir(exist_ok=True)
    save_file({"weight": torch.full([64], value)}, folder / f"{name}.safetensors")


def reload(engine, weights, **arguments):
    engine.core.collective_rpc("reload_weights", kwargs=arguments)
    engine.weights = weights


def test_a_reset_of_the_connector_changes_nothing(start):
    first, second = start(config=SHARED), start(config=SHARED)
    first.hit(TOKENS)
    first.core.collective_rpc("get_model_inspection")
    assert first.core.reset_prefix_cache(reset_connector=True)
    assert [first.hit(TOKENS), second.hit(TOKENS)] == [96, 96]


def test_replicas_that_reload_the_same_files_share_again(start, tmp_path):
    first, second = start(config=SHARED, tp=2), start(config=SHARED, tp=2)
    first.hit(TOKENS)
    write_weights(tuned := tmp_path / "tuned", 1.0)
    reload(first, 1, weights_path=str(tuned))
    assert [first.hit(TOKENS), second.hit(TOKENS)] == [0, 96]
    reload(second, 1, weights_path=str(tuned))
    assert second.hit(TOKENS) == 96


def test_what_is_computed_on_blocks_of_old_weights_is_not_saved(start, model):
    engine = start(config=SHARED, local_hits=True)
    engine.hit(TOKENS[:50])
    write_weights(model, 1.0)
    # The stand-in goes on with the old weights' bytes, as the blocks in vLLM's own cache are.
    reload(engine, 0)
    engine.add(TOKENS)
    engine.drain()
    fresh = start(config=SHARED)
    fresh.weights = engine.weights = 1
    assert [fresh.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]
    engine.add(longer := TOKENS + prompt(2, 50))
    engine.drain()
    assert fresh.hit(longer) == 144


@pytest.mark.parametrize("call", ["update_weights", "an_extension_of_the_worker", lambda _: None])
def test_an_update_from_memory_voids_the_revision_until_a_new_one_is_given(start, call):
    engines = [start(config=SHARED | {"revision": "base"}) for _ in range(2)]
    assert [engine.hit(TOKENS) for engine in engines] == [0, 96]
    for weights, engine in enumerate(engines, 1):
        engine.core.collective_rpc(call)
        engine.core.set_weight_version("1")
        engine.weights = weights
        assert [engine.hit(TOKENS), engine.hit(TOKENS, by_eviction=True)] == [0, 96]
    for engine in engines:
        engine.core.collective_rpc(call)
        engine.core.set_weight_version("revision=tuned")
        engine.weights = 3
    assert [engine.hit(TOKENS) for engine in engines] == [0, 96]


@pytest.mark.parametrize("reset_connector", [False, True])
def test_a_reset_after_unknown_code_has_run_means_new_weights(start, reset_connector):
    engine = start()
    engine.core.collective_rpc("start_a_thread_that_receives_weights")
    engine.hit(TOKENS)
    engine.weights += 1
    assert engine.core.reset_prefix_cache(reset_connector=reset_connector)
    assert engine.hit(TOKENS, by_eviction=True) == 0


def test_a_write_to_a_model_in_the_callers_process_misses(start, monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    engine = start(tp=2)
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]
    engine.workers[1].model.weight.data[5, 7] += 1
    engine.weights += 1
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]


@pytest.fixture
def with_adapters(start):
    def room_for_two(config):
        config.lora_config = LoRAConfig(max_loras=1, max_cpu_loras=2)

    return lambda **options: start(config=SHARED, adjust=room_for_two, **options)


def test_an_adapter_is_known_by_the_bytes_that_were_loaded(with_adapters, tmp_path):
    lora = LoRARequest("tuned", 1, str(folder := tmp_path / "adapter"))
    write_weights(folder, 1.0, "adapter_model")
    first, second = with_adapters(), with_adapters()
    first.core.add_lora(lora)
    assert [engine.hit(TOKENS, lora_request=lora) for engine in (first, second)] == [0, 96]

    write_weights(folder, 2.0, "adapter_model")
    assert first.hit(TOKENS, lora_request=lora) == 96
    first.core.add_lora(LoRARequest("tuned", 1, str(folder), load_inplace=True))
    restarted = with_adapters()
    first.adapter = restarted.adapter = 1
    assert [engine.hit(TOKENS, lora_request=lora) for engine in (first, restarted)] == [0, 96]
    # Nobody told this one when to load it, so its workers may have either version.
    assert [second.hit(TOKENS, lora_request=lora) for _ in range(2)] == [0, 0]


def test_an_adapter_that_may_have_been_evicted_is_checked_again(with_adapters, tmp_path):
    engine = with_adapters()
    loras = [LoRARequest(f"n{n}", n, str(tmp_path / f"adapter{n}")) for n in (1, 2, 3)]
    for number, lora in enumerate(loras, 1):
        write_weights(tmp_path / f"adapter{number}", 1.0, "adapter_model")
        engine.core.add_lora(lora)
    assert [engine.hit(TOKENS, lora_request=loras[0]) for _ in range(2)] == [0, 96]
    write_weights(tmp_path / "adapter1", 2.0, "adapter_model")
    engine.adapter = 1
    assert engine.hit(TOKENS, lora_request=loras[0]) == 0


def test_an_adapter_that_changes_before_its_first_step_is_not_saved(with_adapters, tmp_path):
    lora = LoRARequest("tuned", 1, str(folder := tmp_path / "adapter"))
    write_weights(folder, 1.0, "adapter_model")
    engine = with_adapters()
    engine.stall()
    engine.step_until(engine.add(TOKENS, lora_request=lora).is_finished)
    write_weights(folder, 2.0, "adapter_model")
    engine.drain()
    assert engine.counts["save_blocks"] == 0


def test_files_that_are_reloaded_as_they_lie_are_other_weights(start, model):
    engine = start()
    engine.hit(TOKENS)
    reload(engine, 1, weights_path=str(model), is_checkpoint_format=False)
    assert engine.hit(TOKENS) == 0


def test_a_reload_whose_files_cannot_be_hashed_misses(start, model, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    engine = start()
    engine.hit(TOKENS)
    write_weights(model, 1.0)
    monkeypatch.setattr("kvactor.vllm._weights.after_reload", no_memory)
    with pytest.raises(MemoryError):
        reload(engine, 1)
    engine.weights = 1
    assert engine.hit(TOKENS) == 0
