"""vLLM's KV tensors as opaque pages. Geometry that is not known here is refused."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .. import PagedLayout
from .._arrays import refuse


class Pages(NamedTuple):
    layout: PagedLayout
    geometry: list[str]
    """For each layer, all that decides where a value lies in its page."""


def pages_of(group: Any, tensors: Mapping[str, Any], block_count: int) -> Pages | None:
    """None if this worker has no layer of the cache group."""
    arrays: dict[int, torch.Tensor] = {}
    geometry = []
    for name, spec in _specs_of(group).items():
        tensor = tensors.get(name)
        _check(name, tensor, spec, block_count)
        assert tensor is not None
        # A kernel may see one block as several. Within a page, bytes are taken in memory order.
        paged = tensor.view(torch.uint8).unflatten(0, (block_count, -1))
        order = sorted((1, 2, 3), key=lambda axis: paged.stride(axis) * (paged.size(axis) > 1))[
            ::-1
        ]
        array = paged.permute(0, *order, 4)
        # A layer may share another's tensor.
        if arrays.setdefault(array.data_ptr(), array) is array:
            geometry.append(f"{name} {spec!r} {tensor.dtype} {tuple(paged.shape[1:])} {order}")
    return Pages(PagedLayout(arrays.values()), geometry) if arrays else None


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
