"""Finds the tier's settings in vLLM's configuration."""

import copy
from collections.abc import Mapping
from typing import Any

from vllm.config import VllmConfig

from .._errors import Code, invalid

# vLLM reads these keys of a tier itself. All the others are kvactor's.
_VLLMS_KEYS = ("type", "module_path", "access_mode", "backpressure", "locality")


def tiers_in(extra_config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The settings of each `KvactorTier` in a connector's extra config, or in its children's."""
    found = [
        tier
        for tier in extra_config.get("secondary_tiers") or ()
        if isinstance(tier, Mapping) and tier.get("type") == "KvactorTier"
    ]
    # vLLM's default spec would ignore the tier.
    if found and extra_config.get("spec_name", "CPUOffloadingSpec") == "CPUOffloadingSpec":
        raise invalid('KvactorTier needs "spec_name": "TieringOffloadingSpec"', Code.INVALID_CONFIG)
    for child in extra_config.get("connectors") or ():
        found += tiers_in(child.get("kv_connector_extra_config") or {})
    return found


def with_settings(vllm_config: VllmConfig, settings: Mapping[str, Any]) -> VllmConfig:
    """A copy that has a tier's settings where the connector's code looks for kvactor's."""
    own = copy.copy(vllm_config)
    own.kv_transfer_config = copy.copy(vllm_config.kv_transfer_config)
    own.kv_transfer_config.kv_connector_extra_config = {
        key: value for key, value in settings.items() if key not in _VLLMS_KEYS
    }
    return own
