"""Runs in a worker: reads the files of the model that it has loaded."""

import dataclasses
from typing import Any

import vllm.envs
from vllm.config import VllmConfig

from .._identity.checkpoint import ModelLocation, code_repositories, settings_of, weights_of
from .._identity.model import Digest, digest_of
from .._identity.tensors import is_readable, state_of

# Composite models, such as Ultravox, load these parts from checkpoints of their own.
_PART_KEYS = ("audio_model_id", "text_model_id")


def at_start(vllm_config: VllmConfig, revision: str) -> tuple[Digest, Digest]:
    """Returns the digests of what no update changes, and of the weights."""
    # vLLM names an engine by the time at which it was configured, which is before any load.
    since_ns = int(vllm_config.instance_id)
    model = vllm_config.model_config
    main = ModelLocation(model.model, since_ns, model.revision)
    parts = [getattr(model.hf_config, key, None) for key in _PART_KEYS]
    others = [ModelLocation(name, since_ns) for name in parts if name]
    draft = getattr(vllm_config.speculative_config, "draft_model_config", None)
    if draft is not None and draft.model != model.model:
        others.append(ModelLocation(draft.model, since_ns, draft.revision))
    code = code_repositories(model.hf_config.to_dict()) if model.trust_remote_code else []
    code += [model.model] if model.code_revision else []
    code_locations = [ModelLocation(name, since_ns, model.code_revision) for name in code]
    locations = [main, *others, *code_locations]
    fixed = [settings_of(location, may_be_missing=bool(revision)) for location in locations]
    if revision:
        return Digest.join(fixed), Digest.vouched(revision)
    if vllm.envs.VLLM_ELASTIC_EP_SCALE_UP_LAUNCH:
        return Digest.join(fixed), Digest.unknown("its weights come from other running engines")
    download_dir = vllm_config.load_config.download_dir
    fixed += [weights_of(dataclasses.replace(other, download_dir=download_dir)) for other in others]
    return Digest.join(fixed), _weights(vllm_config, since_ns)


def after_reload(worker: Any, since_ns: int) -> Digest:
    """For `collective_rpc`. A reload leaves its path in the worker's configuration."""
    return _weights(worker.vllm_config, since_ns)


def state_in_memory(worker: Any) -> object:
    """For `collective_rpc`: a value that differs after any write to the model's parameters."""
    return state_of(filter(is_readable, worker.get_model().parameters()))


def _weights(vllm_config: VllmConfig, since_ns: int) -> Digest:
    model, load = vllm_config.model_config, vllm_config.load_config
    if load.load_format == "dummy":
        return Digest(digest_of("dummy", model.seed))
    name = model.model_weights or model.model
    location = ModelLocation(name, since_ns, model.revision, load.download_dir, load.load_format)
    if (found := weights_of(location)).why_unknown:
        return found
    # The pattern picks one set of shards from a folder.
    pattern = (load.model_loader_extra_config or {}).get("pattern")
    return dataclasses.replace(found, value=digest_of(found.value, pattern))
