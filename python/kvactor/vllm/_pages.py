"""vLLM's KV tensors as opaque pages. Geometry that is not known here is refused."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from .. import PagedLayout, Part
from .._arrays import refuse
from ._settings import unsupported

# Such as "num_key_value_heads" and "swa_num_key_value_heads", with the start of their values.
_KV_HEAD_SETTINGS = re.compile(r'"\w*(?:key_value_head|kv_head|head_kv)\w*": (\w+|\S)')


class Layer(NamedTuple):
    name: str
    spec: Any
    dtype: torch.dtype
    pages: torch.Tensor
    """Bytes, as blocks, the kernel's blocks in each, heads, states and content."""

    def has_a_row_for_each_token(self) -> bool:
        return isinstance(self.spec, AttentionSpec) and self.spec.tokens_per_state == 1


class Pages(NamedTuple):
    """One rank's share of a cache group."""

    layout: PagedLayout
    geometry: list[str]
    """For each layer, all that decides where a value lies in its page."""
    parts: tuple[Part, ...]
    """Those of all ranks."""
    own_parts: list[str]
    replicas: int
    """How many neighbouring ranks hold the same bytes: with MLA, or with fewer heads than ranks."""


def layers_of(group: Any, tensors: Mapping[str, Any], block_count: int) -> list[Layer]:
    """This worker's layers of a cache group."""
    layers: dict[int, Layer] = {}
    for name, spec in _specs_of(group).items():
        tensor = tensors.get(name)
        _check(name, tensor, spec, block_count)
        assert tensor is not None
        pages = tensor.view(torch.uint8).unflatten(0, (block_count, -1))
        # A layer may share another's tensor.
        layers.setdefault(pages.data_ptr(), Layer(name, spec, tensor.dtype, pages))
    return list(layers.values())


def pages_by_rank(layers: list[Layer], rank: int, ranks: int, replicas: int) -> Pages:
    """Each shard is one part. Within a page, bytes are taken in memory order."""
    arrays, geometry = [], []
    for name, spec, dtype, pages in layers:
        strides = {axis: pages.stride(axis) * (pages.size(axis) > 1) for axis in (1, 2, 3)}
        order = sorted(strides, key=strides.__getitem__)[::-1]
        arrays.append(pages.permute(0, *order, 4))
        geometry.append(f"{name} {spec!r} {dtype} {tuple(pages.shape[1:])} {order}")
    layout = PagedLayout(arrays)
    parts = tuple(Part(f"tp{shard}", layout.page_bytes) for shard in range(ranks // replicas))
    return Pages(layout, geometry, parts, [parts[rank // replicas].name], replicas)


def pages_by_head(layers: list[Layer], rank: int, config: VllmConfig) -> Pages:
    """Each KV head is one part, whose bytes do not depend on the number of ranks."""
    ranks = config.parallel_config.tensor_parallel_size
    counts = {_heads_of_all_ranks(layer, config) for layer in layers}
    if len(counts) > 1:
        raise _cannot_share("the layers of one cache group have different numbers of KV heads")
    heads = counts.pop()
    own_heads, replicas = max(heads // ranks, 1), max(ranks // heads, 1)
    layout = PagedLayout(layer.pages[:, :, head] for head in range(own_heads) for layer in layers)
    geometry = []
    for name, spec, dtype, pages in layers:
        # Padding follows from the size of a rank's page, and is not stored.
        whole = dataclasses.replace(spec, num_kv_heads=heads, page_size_padded=None)
        geometry.append(f"{name} {whole!r} {dtype} {tuple(pages[0, :, 0].shape)}")
    parts = tuple(Part(f"head{head}", layout.page_bytes // own_heads) for head in range(heads))
    first = rank // replicas * own_heads
    own_parts = [part.name for part in parts[first : first + own_heads]]
    return Pages(layout, geometry, parts, own_parts, replicas)


def _heads_of_all_ranks(layer: Layer, config: VllmConfig) -> int:
    spec, ranks = layer.spec, config.parallel_config.tensor_parallel_size
    model_heads: int = config.model_config.get_total_num_kv_heads()
    if not isinstance(spec, AttentionSpec):
        raise _cannot_share(f"{layer.name} has a recurrent state, which is not kept by head")
    if spec.num_heads != spec.num_kv_heads or spec.kv_quant_mode.is_per_token_head:
        raise _cannot_share(f"the quantised cache of {layer.name} is not kept by head")
    if spec.num_heads == 1 and (isinstance(spec, MLAAttentionSpec) or spec.max_tp_shards == 1):
        return 1
    is_even = max(model_heads, ranks) % min(model_heads, ranks) == 0
    if not is_even or spec.num_heads != max(model_heads // ranks, 1):
        raise _cannot_share(
            f"{layer.name} has {spec.num_heads} KV heads on each of {ranks} ranks, which is no "
            f"even share of the model's {model_heads}"
        )
    if ranks > model_heads and not _all_layers_have(model_heads, config):
        raise _cannot_share(
            f"its layers may differ in their KV heads, so with {ranks} ranks for {model_heads} "
            f"heads it is not known which ranks hold the same head of {layer.name}"
        )
    return model_heads


def _all_layers_have(kv_heads: int, config: VllmConfig) -> bool:
    """vLLM says only how many heads a rank has, and one head may be its own or a copy."""
    model = config.model_config
    named = _KV_HEAD_SETTINGS.findall(model.hf_text_config.to_json_string(use_diff=False))
    has_drafter = getattr(config.speculative_config, "draft_model_config", None) is not None
    # With more query heads on a rank, a layer with a KV head for each would have been noticed.
    has_several = model.get_num_attention_heads(config.parallel_config) > 1
    return has_several and not has_drafter and set(named) <= {str(kv_heads), "null"}


def _cannot_share(cause: str) -> Exception:
    return unsupported(f"this model with share_between_tp_sizes: {cause}")


def _specs_of(group: Any) -> dict[str, Any]:
    # Before vLLM 0.35 a group has one spec, which may hold one for each layer.
    holder = getattr(group, "kv_cache_spec", group)
    specs: dict[str, Any] | None = getattr(holder, "kv_cache_specs", None)
    if specs is None:
        return dict.fromkeys(group.layer_names, holder)
    return {name: specs[name] for name in group.layer_names if name in specs}


def _check(name: str, tensor: Any, spec: Any, block_count: int) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise refuse(f"the KV cache of {name} is a {type(tensor).__name__}, and not one tensor")
    expected = (block_count * spec.num_states, spec.num_heads, spec.state_content_size_bytes)
    if tensor.dim() == 4 and tensor.size(0) % block_count == 0 and tensor.stride(3) == 1:
        blocks, heads, states, content = tensor.shape
        if (blocks * states, heads, content * tensor.element_size()) == expected:
            return
    raise refuse(
        f"the KV cache of {name} has an unknown layout: shape {tuple(tensor.shape)}, strides "
        f"{tensor.stride()}, {tensor.dtype}. kvactor expects [{block_count} blocks, "
        f"{spec.num_heads} heads, {spec.num_states} states, {expected[2]} bytes]"
    )
