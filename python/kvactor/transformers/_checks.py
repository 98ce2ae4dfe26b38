"""Refuses the models, prompts and caches whose KV does not follow from a prefix of tokens."""

from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from .._errors import invalid
from .._values import as_list


class RestoredCache(DynamicCache):
    """A `DynamicCache` that remembers the model's identity and the prompt that it is for."""

    def __init__(self, config: Any, identity: bytes, prompt_tokens: int) -> None:
        super().__init__(config=config)
        self.identity = identity
        self.prompt_tokens = prompt_tokens

    def activate_past_recording(self, *args: Any, **kwargs: Any) -> None:
        # Only assisted decoding calls this before the prefill. It then appends the whole prompt to
        # the prefix, so its tokens would be wrong, and so would the blocks saved afterwards.
        if self.get_seq_length() < self.prompt_tokens:
            raise invalid("assisted decoding is not served: it would repeat a restored prefix")
        super().activate_past_recording(*args, **kwargs)


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise invalid(f"the model must be one of transformers, not a {type(model).__name__}")
    config = model.config
    if getattr(config, "is_encoder_decoder", False):
        raise invalid("an encoder-decoder model is not served: its cache depends on the encoder")
    if any(getattr(config, f"{kind}_config", None) for kind in ("text", "vision", "audio")):
        raise invalid("a multimodal model is not served: its tokens do not name its inputs")
    if not _is_causal(model):
        raise invalid("bidirectional attention is not served: a prefix depends on what follows")
    if (getattr(model, "tp_size", None) or 1) > 1:
        raise invalid("tensor parallelism is not served: the ranks could restore unequal prefixes")
    if model.training:
        raise invalid("the model is in training mode, in which dropout is random: call eval()")
    for name, adapter in getattr(model, "peft_config", {}).items():
        if adapter.is_prompt_learning:
            raise invalid(f"the adapter {name!r} is not served: it adds virtual tokens")
        if getattr(adapter, "alora_invocation_tokens", None):
            raise invalid(f"the adapter {name!r} is not served: later tokens turn aLoRA on")


def check_layers(past: Any) -> None:
    if type(past) not in (DynamicCache, RestoredCache):
        raise invalid(f"the cache must be a DynamicCache, not a {type(past).__name__}")
    if past.offloading:
        raise invalid("an offloading cache is not served: its tensors are on the move")
    for index, layer in enumerate(past.layers):
        if type(layer) is not DynamicLayer:
            kind = type(layer).__name__
            raise invalid(f"layer {index} is a {kind}: only plain full attention is served")


def tensors_of(past: Any, tokens: int) -> list[torch.Tensor]:
    """The keys and then the values of each layer, which all hold `tokens` or more."""
    check_layers(past)
    tensors = []
    for index, layer in enumerate(past.layers):
        for tensor in (layer.keys, layer.values):
            empty = tensor is None or tensor.numel() == 0
            if not empty and tensor.dim() != 4:
                raise invalid(f"layer {index} is not [batch, heads, tokens, size]: {tensor.shape}")
            if (held := 0 if empty else tensor.shape[2]) < max(tokens, 1):
                raise invalid(f"layer {index} of the cache holds {held} tokens, and not {tokens}")
            if tensor.shape[0] != 1:
                raise invalid(f"the cache holds a batch of {tensor.shape[0]}, and not one sequence")
            if tensor.device.type not in ("cpu", "cuda"):
                raise invalid(f"layer {index} is on {tensor.device}, which is neither CPU nor CUDA")
            tensors.append(tensor)
    return tensors


def tokens_of(input_ids: Any, attention_mask: Any, model: Any) -> list[int]:
    tokens = _one_row(input_ids, "input_ids")
    if attention_mask is None:
        if _looks_padded(tokens, getattr(model, "generation_config", None) or model.config):
            raise invalid("padding is not served; if this prompt has none, give its attention_mask")
        return tokens
    mask = _one_row(attention_mask, "attention_mask")
    if len(mask) != len(tokens):
        raise invalid(f"the attention_mask has {len(mask)} flags for {len(tokens)} tokens")
    if not all(mask):
        raise invalid("padding is not served, and the attention_mask hides some tokens")
    return tokens


def _is_causal(model: Any) -> bool:
    if getattr(model.config, "use_bidirectional_attention", False):
        return False
    return all(
        vars(part).get("is_causal") is not False for part in (model.config, *model.modules())
    )


def _one_row(values: Any, name: str) -> list[Any]:
    rows = as_list(values, name)
    if not rows or not isinstance(rows[0], list | tuple):
        return rows
    if len(rows) != 1:
        raise invalid(f"{name} is a batch of {len(rows)}: give one sequence at a time")
    return list(rows[0])


def _looks_padded(tokens: list[int], config: Any) -> bool:
    pad, begin, end = (getattr(config, f"{kind}_token_id", None) for kind in ("pad", "bos", "eos"))
    if pad not in (end if isinstance(end, list) else [end]):
        return pad in tokens  # `generate` masks every one of them.
    # The pad token also ends a turn, so only its position shows that it is padding.
    leading = [pad, pad] if pad == begin else [pad]
    return tokens[: len(leading)] == leading or tokens[-2:] == [pad, pad]
