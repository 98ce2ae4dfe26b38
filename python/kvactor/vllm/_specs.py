"""Names a worker's caches by its settings and its tensors. The weights go into the keys."""

from collections.abc import Iterable
from typing import Any

import torch
import vllm
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from .. import CacheSpec
from .._identity.model import digest_of
from ._pages import Pages
from ._settings import settings_of

_MEDIA_SETTINGS = (
    "media_io_kwargs",
    "mm_device_do_normalize",
    "mm_encoder_attn_dtype",
    "mm_encoder_fp8_scale_path",
    "mm_processor_kwargs",
    "video_pruning_method",
    "video_pruning_rate",
)


def spec_of(config: VllmConfig, stage: int, number: int, group: Any, pages: Pages) -> CacheSpec:
    """The cache of one cache group on a pipeline stage."""
    parallel = config.parallel_config
    is_shared = settings_of(config.kv_transfer_config).share_between_tp_sizes
    ranks = "any" if is_shared else parallel.tensor_parallel_size
    facts = [
        pages.geometry,
        backend_names(config, group.layer_names),
        model_facts(config),
        hardware_facts(),
    ]
    facts.append(getattr(group, "manager_config", None))
    return CacheSpec(
        model=config.model_config.model_weights or config.model_config.model,
        dtype=f"{config.model_config.dtype} {config.cache_config.cache_dtype}",
        layout=f"vllm {vllm.__version__}, tp {ranks}, stage {stage} of "
        f"{parallel.pipeline_parallel_size}, group {number}, {digest_of(facts)[:32]}",
        block_tokens=getattr(group, "kv_cache_spec", group).block_size,
        parts=pages.parts,
    )


def model_facts(config: VllmConfig) -> dict[str, Any]:
    model = config.model_config
    draft = getattr(config.speculative_config, "draft_model_config", None)
    settings = model.hf_config.to_json_string(use_diff=False)
    # These kinds of RoPE scale by the longest sequence.
    scales_by_length = '"longrope"' in settings or '"dynamic"' in settings
    return {
        "settings": settings,
        "length": model.max_model_len if scales_by_length else None,
        "quantization": [model.quantization, getattr(model, "quantization_config", None)],
        "implementation": [model.model_impl, model.runner_type, model.disable_sliding_window],
        "classes": getattr(model, "model_class_overrides", None),
        "images": [getattr(model.multimodal_config, name, None) for name in _MEDIA_SETTINGS],
        "draft": draft and draft.model,
    }


def backend_names(config: VllmConfig, layers: Iterable[str]) -> list[str]:
    """Each packs keys and values into a page in its own way."""
    modules = config.compilation_config.static_forward_context
    found = (getattr(modules.get(name), "get_attn_backend", None) for name in layers)
    return [backend().__qualname__ for backend in found if backend is not None]


def hardware_facts() -> object:
    """One backend may pack pages differently for each instruction set."""
    if current_platform.is_cuda():
        return torch.cuda.get_device_capability()
    has_tiles = getattr(torch.cpu, "_is_amx_tile_supported", lambda: None)()
    return torch.backends.cpu.get_cpu_capability(), has_tiles
