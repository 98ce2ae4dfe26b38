"""Engines whose KV differs never get each other's chunks, at the start or after an update."""

import random
from types import SimpleNamespace

import pytest
import torch
from tier_rig import prompt, write_weights
from vllm.config import LoRAConfig
from vllm.config.multimodal import MultiModalConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.engine.core import CheckpointState
from vllm.v1.request import Request

SHARED = {"cluster": {"name": "shared"}}
TOKENS = prompt(1, 100)
LONGER = TOKENS + prompt(2, 50)


@pytest.fixture
def join(start):
    """Starts engines in one cluster."""

    def room_for_two_adapters(config):
        config.lora_config = LoRAConfig(max_loras=1, max_cpu_loras=2)

    def join(tier=None, adjust=room_for_two_adapters, **options):
        return start(tier=SHARED | (tier or {}), adjust=adjust, **options)

    return join


def serve_on_stale_blocks(engine, tokens, **extras):
    """vLLM gives a wrong answer here, with or without kvactor, which must not keep any of it."""
    engine.serve(tokens, **extras)
    assert engine.wrong_reads > 0
    engine.wrong_reads = 0


@pytest.mark.parametrize(
    "difference",
    [
        {"overrides": {"rms_norm_eps": 0.5}},
        {"dtype": torch.float16},
        {"layout": "LBNHC"},
        {"backend": float},
        {"pp": 2},
        {"tp": 2, "kinds": ("full",) * 2},
        {"blocks_per_chunk": 2, "kinds": ("full",) * 2},
        {"kinds": ("window",) * 4},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_engines_with_other_settings_and_chunks_of_one_size_share_nothing(join, difference):
    first, other = join(), join(**difference)
    assert other.tier.block_size_bytes == first.tier.block_size_bytes
    assert [first.hit(TOKENS), other.hit(TOKENS), other.hit(TOKENS)] == [0, 0, 96]


@pytest.mark.parametrize(
    "name", ["vllm.__version__", "kvactor.vllm_tier._workers.hardware_facts"], ids=["vllm", "gpu"]
)
def test_another_version_or_gpu_shares_nothing(join, monkeypatch, name):
    join().hit(TOKENS)
    monkeypatch.setattr(name, "0.99.0" if "version" in name else lambda: (99, 0))
    assert join().hit(TOKENS) == 0


def test_the_sizes_of_vllms_caches_do_not_matter(join):
    join().hit(TOKENS)
    assert join(blocks=50, cpu_chunks=20, overlap=True).hit(TOKENS) == 96


def test_other_weights_under_the_same_name_share_nothing(join, model):
    join().hit(TOKENS)
    write_weights(model, 1.0)
    assert [join().hit(TOKENS), join().hit(TOKENS)] == [0, 96]


def test_weights_that_cannot_be_read_are_shared_only_under_a_revision(join, warnings):
    def streamed(config):
        config.model_config.model_weights = "s3://bucket/model"

    first, second = join(adjust=streamed), join(adjust=streamed)
    assert [first.hit(TOKENS), second.hit(TOKENS), second.hit(TOKENS)] == [0, 0, 96]
    assert ["cannot tell which model" in line for line in warnings] == [True, True]
    vouched = [join({"revision": name}, streamed) for name in ("a", "a", "b")]
    assert [engine.hit(TOKENS) for engine in vouched] == [0, 96, 0]


@pytest.mark.parametrize(("mode", "hit"), [("readwrite", 0), ("write", 96)])
def test_an_engine_that_reads_from_another_tier_shares_nothing(join, warnings, mode, hit):
    join(other_tiers=[{"type": "example", "access_mode": mode}]).hit(TOKENS)
    assert join().hit(TOKENS) == hit
    assert len(warnings) == (hit == 0)


def test_a_tier_that_no_engine_has_started_caches_nothing(join, monkeypatch):
    other = join()
    other.hit(TOKENS)
    monkeypatch.setattr("kvactor.vllm_tier._hooks.connectors_in", lambda _: [])
    engine = join()
    requests = [engine.add(tokens) for tokens in (TOKENS, prompt(2, 100))]
    engine.step_until(lambda: not engine.scheduler.has_requests(), waits=False)
    assert [engine.computed[request.request_id] for request in requests] == [100, 100]


def test_images_that_vllm_only_counts_are_not_cached(join, warnings, monkeypatch):
    def without_media_cache(config):
        config.model_config.multimodal_config = MultiModalConfig(mm_processor_cache_gb=0)

    monkeypatch.setattr(Request, "has_encoder_inputs", False)  # The stand-in has no encoder.
    engines = [join(adjust=without_media_cache, local_hits=False) for _ in range(2)]
    for image, engine in enumerate(engines):
        feature = MultiModalFeatureSpec(None, "image", "image-0", PlaceholderRange(4, 8))
        assert engine.hit(TOKENS, image=image, mm_features=[feature]) == 0
    assert ["with images" in line for line in warnings] == [True, True]


def test_a_reset_drops_nothing(join):
    first, second = join(), join()
    first.hit(TOKENS)
    assert first.core.reset_prefix_cache()
    assert first.serve(TOKENS) == 96
    assert first.counts["kvactor_tier_loaded_chunks", "memory"] == 0
    assert [first.hit(TOKENS), second.hit(TOKENS)] == [96, 96]


def test_replicas_that_reload_the_same_files_share_again(join, model):
    first, second = join(), join()
    first.hit(TOKENS)
    write_weights(model, 1.0)
    first.core.collective_rpc("reload_weights")
    assert [first.hit(TOKENS), second.hit(TOKENS)] == [0, 96]
    second.core.collective_rpc("reload_weights")
    assert second.hit(TOKENS) == 96


def test_an_update_of_an_empty_engine_needs_no_further_reset(join, model):
    engine = join()
    engine.hit(TOKENS)
    engine.empty()
    write_weights(model, 1.0)
    engine.core.collective_rpc("reload_weights")
    assert [engine.serve(TOKENS), join().hit(TOKENS)] == [0, 96]


@pytest.mark.parametrize("holder", ["the GPU cache", "the CPU tier"])
def test_what_rests_on_blocks_of_old_weights_is_not_stored(join, model, warnings, holder):
    engine = join(local_hits=holder == "the GPU cache")
    engine.hit(TOKENS)
    write_weights(model, 1.0)
    engine.core.collective_rpc("reload_weights")
    if holder == "the GPU cache":
        assert engine.scheduler.reset_connector_cache()
    for _ in range(2):
        serve_on_stale_blocks(engine, LONGER)
    assert ["until you reset" in line for line in warnings] == [True]
    fresh = join()
    assert fresh.hit(LONGER) == 0

    # A plain reset empties the CPU tier too.
    assert engine.core.reset_prefix_cache()
    assert engine.serve(longest := LONGER + prompt(3, 50)) == 144
    assert fresh.hit(longest) == 192


@pytest.mark.parametrize("computed", [96, 192, 288])
def test_a_request_that_runs_during_an_update_stores_nothing_wrong(join, model, computed):
    old, engine = join(), join()
    engine.add(tokens := prompt(1, 300))
    engine.step_until(lambda: engine.computed.total() == computed)
    write_weights(model, 1.0)
    engine.core.collective_rpc("reload_weights")
    engine.drain()
    engine.wrong_reads = 0
    assert join().hit(tokens) == 0
    assert old.hit(tokens) <= computed


def test_a_request_that_a_pause_has_kept_stores_nothing_under_the_old_weights(join, model):
    old, engine = join(), join()
    engine.add(tokens := prompt(1, 300))
    engine.step_until(engine.computed.total)
    assert engine.core.reset_prefix_cache(reset_running_requests=True, reset_connector=True)
    write_weights(model, 1.0)
    engine.core.collective_rpc("reload_weights")
    engine.drain()
    assert old.hit(tokens) == 0


def test_a_request_that_is_loading_during_an_update_stores_nothing(join, model):
    engine = join()
    engine.hit(TOKENS)
    engine.empty()
    engine.add(LONGER)
    engine.step_until(lambda: engine.manager._jobs)
    write_weights(model, 1.0)
    engine.core.collective_rpc("reload_weights")
    engine.drain()
    engine.wrong_reads = 0
    assert join().hit(LONGER) == 0


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_updates_and_resets_at_any_moment_leave_nothing_wrong_behind(join, model, seed, overlap):
    """The engine's own answers are often wrong here, since nobody resets it in time."""
    engine, choices = join(blocks=40, overlap=overlap), random.Random(seed)
    prompts = [prompt(number, 200) for number in range(12)]
    for _ in range(60):
        tokens = choices.choice(prompts)[: choices.choice([50, 120, 200])]
        engine.add(tokens, answer_length=choices.randint(1, 10))
        for _ in range(choices.randrange(6)):
            engine.step(waits=False)
        if choices.random() < 0.15:
            write_weights(model, choices.choice([0.0, 1.0]))
            engine.core.collective_rpc("reload_weights")
        if choices.random() < 0.2:
            if choices.random() < 0.7:
                engine.drain()
            engine.core.reset_prefix_cache(reset_connector=choices.random() < 0.3)
    engine.drain()
    engine.wrong_reads, spared = 0, 0
    for value in (0.0, 1.0):
        write_weights(model, value)
        fresh = join({"access_mode": "read"})
        spared += sum(fresh.hit(tokens) for tokens in prompts)
    assert spared > 0


def test_an_update_from_memory_voids_the_revision_until_a_new_one_is_given(join):
    engines = [join({"revision": "base"}) for _ in range(2)]
    assert [engine.hit(TOKENS) for engine in engines] == [0, 96]
    for weights, engine in enumerate(engines):
        engine.core.collective_rpc("update_weights", args=(weights,))
        engine.core.set_weight_version("1")
        assert engine.hit(TOKENS) == 0
    for engine in engines:
        engine.core.collective_rpc("update_weights", args=(3,))
        engine.core.set_weight_version("revision=tuned")
    assert [engine.hit(TOKENS) for engine in engines] == [0, 96]


def test_a_reset_after_unknown_code_has_run_means_new_weights(join):
    engine = join()
    engine.core.collective_rpc("start_a_thread_that_receives_weights")
    engine.hit(TOKENS)
    engine.executor.weights += 1
    assert engine.core.reset_prefix_cache()
    assert engine.serve(TOKENS) == 0


def test_weights_that_a_sleep_has_discarded_are_unknown_until_a_reload(join, monkeypatch):
    engine, on_a_gpu = join(), SimpleNamespace(is_cpu=lambda: False)
    engine.core._checkpoint_state = CheckpointState.RUNNING
    engine.hit(TOKENS)
    monkeypatch.setattr("kvactor.vllm._hooks.current_platform", on_a_gpu)
    monkeypatch.setattr(engine.executor, "sleep", lambda *_, **__: None)
    monkeypatch.setattr(engine.core, "pause_scheduler", lambda *_, **__: engine.empty())
    engine.core.sleep(level=2)
    engine.executor.weights = "whatever the memory holds"
    assert engine.hit(TOKENS) == 0
    engine.core.collective_rpc("reload_weights")
    assert engine.hit(TOKENS) == 96


def test_a_write_to_a_model_in_the_callers_process_misses(join, monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    engine = join()
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]
    engine.workers[0].model.weight.data[5, 7] += 1
    engine.executor.weights += 1
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]


@pytest.fixture
def lora(tmp_path):
    write_weights(folder := tmp_path / "adapter", 1.0, "adapter_model")
    return LoRARequest("tuned", 1, str(folder))


def test_an_adapter_is_known_by_its_bytes(join, lora, tmp_path):
    assert [join().hit(TOKENS, lora_request=lora) for _ in range(2)] == [0, 96]
    write_weights(tmp_path / "adapter", 2.0, "adapter_model")
    assert [join().hit(TOKENS, lora_request=lora) for _ in range(2)] == [0, 96]


def test_what_rests_on_blocks_of_a_replaced_adapter_is_not_stored(join, lora, tmp_path):
    engine = join(local_hits=False)
    engine.core.add_lora(lora)
    engine.hit(TOKENS, lora_request=lora)
    write_weights(tmp_path / "adapter", 2.0, "adapter_model")
    engine.core.add_lora(LoRARequest("tuned", 1, lora.lora_path, load_inplace=True))
    serve_on_stale_blocks(engine, LONGER, lora_request=lora)
    engine.serve(TOKENS)
    fresh = join()
    assert [fresh.hit(LONGER, lora_request=lora), fresh.hit(TOKENS)] == [0, 96]
    assert engine.core.reset_prefix_cache()
    assert engine.serve(LONGER, lora_request=lora) == 144


def test_an_adapter_that_changes_before_its_first_step_is_not_stored(join, lora, tmp_path):
    def replace_and_read(request):
        write_weights(tmp_path / "adapter", 2.0, "adapter_model")
        return read(request)

    engine = join()
    read, engine.executor.adapter = engine.executor.adapter, replace_and_read
    engine.hit(TOKENS, lora_request=lora)
    write_weights(tmp_path / "adapter", 1.0, "adapter_model")
    assert join().hit(TOKENS, lora_request=lora) == 0
