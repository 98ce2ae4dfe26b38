"""Which engines and requests share blocks, and which tensors are served."""

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file
from vllm.config import MultiModalConfig, PoolerConfig
from vllm.lora.request import LoRARequest
from vllm.model_executor.layers.attention import PrefillPrefixLMAttention
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm_rig import prompt

import kvactor

SHARED = {"cluster": {"name": "shared"}}
TOKENS = prompt(1, 100)


def test_engines_share_only_in_a_named_cluster(start):
    start().hit(TOKENS)
    assert start().hit(TOKENS) == 0
    start(config=SHARED, tp=2).hit(TOKENS)
    assert start(config=SHARED, tp=2, blocks=50).hit(TOKENS) == 96


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": torch.float16},
        {"layout": "LBHNC"},
        {"kernel_block": 8, "layout": "LBHNC"},
        {"tp": 2},
        {"pp": 2},
        {"kinds": ("window",) * 4},
        {"overrides": {"rms_norm_eps": 0.5}},
    ],
    ids=str,
)
def test_another_deployment_misses(start, change):
    start(config=SHARED).hit(TOKENS)
    assert start(config=SHARED, **change).hit(TOKENS) == 0


def test_a_restart_hits_on_disk_unless_the_checkpoint_has_changed(start, model, tmp_path):
    def hit_after_start():
        engine = start(tp=2, config={"disk": {"path": str(tmp_path / "kv"), "size": "64MiB"}})
        tokens = engine.hit(TOKENS)
        engine.flush()
        engine.stop()
        return tokens, engine.counts["disk_blocks"]

    assert hit_after_start() == (0, 0)
    assert hit_after_start() == (96, 12)
    save_file({"weight": torch.ones(64)}, model / "model.safetensors")
    assert hit_after_start() == (0, 0)


def test_a_restart_finds_its_own_blocks_and_none_of_updated_weights(start, tmp_path):
    config = {"disk": {"path": str(tmp_path / "kv"), "size": "64MiB"}}
    engine = start(config=config)
    engine.hit(TOKENS)
    engine.core.collective_rpc("update_weights")
    engine.weights += 1
    engine.hit(longer := TOKENS + prompt(2, 50))
    engine.flush()
    engine.stop()
    assert start(config=config).hit(longer) == 96


@pytest.mark.parametrize("name", ["preprocessor_config.json", "modeling_llama.py"])
def test_other_files_beside_the_weights_miss(start, model, name):
    start(config=SHARED).hit(TOKENS)
    (model / name).write_text("{}")
    assert start(config=SHARED).hit(TOKENS) == 0


def in_an_object_store(config):
    config.model_config.model_weights = "s3://bucket/model"


def from_tensorizer(config):
    config.load_config.load_format = "tensorizer"


@pytest.mark.parametrize("hide", [in_an_object_store, from_tensorizer])
def test_weights_that_cannot_be_read_are_shared_only_by_revision(start, hide):
    def hits(**revision):
        engine = start(config=SHARED | revision, adjust=hide, tp=2)
        return [engine.hit(TOKENS), engine.hit(TOKENS)]

    assert hits() == hits() == hits(revision="a") == hits(revision="b") == [0, 96]
    assert hits(revision="a") == [96, 96]


def image(name):
    return [MultiModalFeatureSpec(None, "image", name, PlaceholderRange(0, 8))]


def without_encoder(engine):
    """The stand-in has none, so to the scheduler an image is only a part of the hashes."""
    engine.scheduler._try_schedule_encoder_inputs = lambda _, __, tokens, budget, *a, **k: (
        [],
        tokens,
        budget,
        [],
        [],
    )
    return engine


def test_adapters_salts_and_images_keep_equal_tokens_apart(start):
    engine = without_encoder(start())
    tenants = [
        {},
        *({"cache_salt": name} for name in "ab"),
        *({"lora_request": LoRARequest(name, ord(name), "/adapter")} for name in "ab"),
        *({"mm_features": image(name)} for name in "ab"),
    ]
    assert [engine.hit(TOKENS, **tenant) for tenant in tenants] == [0] * 7
    assert [engine.hit(TOKENS, **tenant) for tenant in tenants] == [96] * 7


def test_images_that_vllm_names_by_a_count_are_not_cached(start):
    def no_media_cache(config):
        config.model_config.multimodal_config = MultiModalConfig(mm_processor_cache_gb=0)

    engine = without_encoder(start(adjust=no_media_cache))
    assert [engine.hit(TOKENS, mm_features=image("mm-1-image-0")) for _ in range(2)] == [0, 0]
    assert [engine.hit(TOKENS) for _ in range(2)] == [0, 96]


def test_a_branch_of_the_hub_that_has_moved_misses(start, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--some--model"
    (repository / "refs").mkdir(parents=True)

    def hit_at(commit):
        (repository / "refs/main").write_text(commit)
        (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (repository / "snapshots" / commit / "config.json").touch()
        (repository / "snapshots" / commit / "model.safetensors").write_text(commit)
        return start(
            config=SHARED, adjust=lambda c: setattr(c.model_config, "model", "some/model")
        ).hit(TOKENS)

    assert [hit_at(digit * 40) for digit in "121"] == [0, 0, 96]


@pytest.mark.parametrize(
    ("layout", "kernel_block"), [*((layout.name, 16) for layout in KVCacheLayout), ("LBHNC", 4)]
)
def test_every_layout_loads_into_other_pages_and_leaves_the_rest_alone(start, layout, kernel_block):
    shape = {"config": SHARED, "layout": layout, "kernel_block": kernel_block}
    first, second = start(**shape), start(**shape, blocks=41)
    first.add(prompt(2, 60))
    first.add(TOKENS)
    first.drain()
    layers = second.workers[0].layers
    for layer in layers:
        layer.pages[...] = 0xEE
    assert second.hit(TOKENS) == 96
    for layer in layers:
        assert sum(bool((page != 0xEE).any()) for page in layer.pages) == 7


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2, 64, 16, 2, 8),
        lambda: torch.zeros(64, 2, 16, 2, 8),
        lambda: torch.zeros(2, 64, 16, 16),
        lambda: torch.zeros(64, 16, 2, 16),
        lambda: torch.zeros(64, 16, 32),
        lambda: torch.zeros(64, 2, 16, 32)[..., ::2],
        lambda: torch.zeros(1, 2, 16, 16).expand(64, -1, -1, -1),
        lambda: [torch.zeros(64, 2, 16, 8)] * 2,
    ],
)
def test_an_unknown_layout_is_refused_at_registration(start, make):
    worker = start(dtype=torch.float32).workers[0]
    with pytest.raises(kvactor.InvalidInput, match=r"layers\.1\.full|overlap"):
        worker.connector.register_kv_caches(worker.tensors | {"layers.1.full": make()})


def test_what_cannot_be_served_fails_the_start_and_says_why(start):
    with pytest.raises(kvactor.InvalidInput, match="enable-prefix-caching"):
        start(kinds=("uncached mamba", "full"))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_mistake_is_found_before_any_worker_exists(start, is_nested, model, monkeypatch):
    monkeypatch.delattr("vllm_rig.Worker")
    for cause, config in {
        r"memory\.size": {"memory": {"siez": "1GiB"}},
        "revision must be a string": {"revision": 7},
        "share_between_tp_sizes must be true or false": {"share_between_tp_sizes": "yes"},
        "hand_off_timeout must be a duration": {"hand_off_timeout": 5},
        "announced_tokens must be a whole number": {"announced_tokens": -1},
        "this host has": {"memory": {"size": "60TiB"}},
        "is no folder": {"disk": {"path": str(model / "config.json")}},
    }.items():
        # vLLM's configuration passes it on as pydantic's ValidationError.
        with pytest.raises(ValueError, match=cause):
            start(config=config, is_nested=is_nested)


def test_models_that_cannot_go_on_from_a_prefix_are_refused(start):
    def pool_by_mean(config):
        config.model_config.runner_type = "pooling"
        config.model_config.pooler_config = PoolerConfig(seq_pooling_type="MEAN")

    with pytest.raises(kvactor.InvalidInput, match="pooling"):
        start(adjust=pool_by_mean)
    worker = start().workers[0]
    layers = worker.connector._vllm_config.compilation_config.static_forward_context
    layers["layers.0.attn"] = object.__new__(PrefillPrefixLMAttention)
    with pytest.raises(kvactor.InvalidInput, match="later tokens"):
        worker.connector.register_kv_caches(worker.tensors)
